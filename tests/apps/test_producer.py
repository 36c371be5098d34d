from tests.apps.programs import run_module


def test_producer_shows_each_result(shop):
    done = run_module("producer", env={"CALLYARD_URL": shop.url})
    assert done.returncode == 0, done.stderr
    for shown in ("success: 98", '"status": "shipped"', '"converted": 229.54', "30 days"):
        assert shown in done.stdout


def test_producer_fails_if_a_call_does(shop):
    shop.rates.failures.append(400)
    done = run_module("producer", env={"CALLYARD_URL": shop.url})
    assert done.returncode == 1
    assert (done.stdout.count("success: "), done.stdout.count("execution: ")) == (3, 1)


def test_producer_says_how_to_start_a_missing_worker(rig):
    done = run_module("producer", "--patience", "0.1", env={"CALLYARD_URL": rig.server().url})
    assert done.returncode == 2
    assert "callyard worker workers.tools:tools" in done.stderr
