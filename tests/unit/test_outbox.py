import random

from callyard.runtime.job import Job
from callyard.runtime.outbox import MAX_BYTES, MAX_REPORTS, Outbox
from callyard.store.records import Outcome, Record


def report(tool, number, text=""):
    id = f"{tool} {number}"
    return Outcome(id, 1, "success"), text, Job(Record(id, tool), None, 0.0)


def ids(reports):
    return [outcome.id for outcome, _, _ in reports]


def test_a_flood_of_one_tools_results_does_not_hold_up_another():
    outbox = Outbox()
    for number in range(10 * MAX_REPORTS):
        outbox.add(report("bulk", number))
    outbox.add(report("quick", 0))

    assert "quick 0" in ids(outbox.take())
    assert outbox.count("bulk") == 9 * MAX_REPORTS + 1


def test_every_report_leaves_once_and_in_its_tools_order():
    chance, outbox, added, sent = random.Random(1), Outbox(), [], []
    large = "x" * (MAX_BYTES // 2)
    for _ in range(50):
        for _ in range(chance.randrange(400)):
            added.append(report(chance.choice("aaabc"), len(added), large if chance.random() < 0.01 else ""))
            outbox.add(added[-1])
        taken = outbox.take()
        assert len(taken) <= MAX_REPORTS
        assert sum(len(text) for _, text, _ in taken[:-1]) < MAX_BYTES
        outbox.put_back(taken) if chance.random() < 0.3 else sent.extend(taken)
    assert outbox.ids() == set(ids(added)) - set(ids(sent))
    while outbox:
        sent += outbox.take()

    assert sorted(ids(sent), key=lambda id: id[0]) == sorted(ids(added), key=lambda id: id[0])
