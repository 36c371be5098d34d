"""Orders of events that are too narrow to meet with real workers."""

import msgspec
import pytest

from callyard.results import Failure
from callyard.store import keys
from callyard.store.records import Record, Want
from tests.ledger.inspection import problems
from tests.ledger.puppets import report, want
from tests.rig import eventually

KEYED = "0123456789abcdef" * 2


@pytest.mark.parametrize("how", ["dropped", "dropped with its result", "trimmed"])
def test_a_late_release_spares_the_next_call_with_the_same_key(puppets, how):
    puppets.submit(Record(KEYED, "plain"))
    lists = ([KEYED] * (how == each) for each in ("dropped", "dropped with its result", "trimmed"))
    puppets.run(puppets.ledger.release, *lists, 400)
    puppets.run(puppets.ledger.trim)

    assert [call.status for call in puppets.run(puppets.ledger.read, [KEYED])] == ["queued"]
    assert problems(puppets.redis) == []


def test_two_reports_on_one_cancelled_call_free_its_slot_once(puppets):
    puppets.beat("a")
    puppets.submit(Record("cancelled", "limited"), Record("other", "limited"))
    puppets.exchange("a", wants=[want("limited")])
    puppets.run(puppets.ledger.cancel, ["cancelled"], Failure.of("cancelled", "No."))
    puppets.exchange("a", [report("cancelled", 1, "rerun"), report("cancelled", 1, "unstarted")])

    assert puppets.redis.hgetall(keys.SLOTS) == {b"limited": b"1"}


def test_a_new_worker_gives_the_others_time_to_return_from_an_outage(puppets):
    eventually(lambda: puppets.redis.info("server")["uptime_in_seconds"] >= 1)
    puppets.beat("old")
    puppets.submit(Record("held", "once"))
    puppets.exchange("old", wants=[want("once")])
    puppets.lapse("old")

    def is_rescued():
        puppets.beat("new")
        return puppets.run(puppets.ledger.read, ["held"])[0].status != "running"

    assert not is_rescued()
    eventually(is_rescued)


def test_a_worker_that_returns_is_told_to_stop_a_call_that_its_reader_gave_up(puppets):
    puppets.beat("a")
    puppets.submit(Record("held", "plain"))
    (call,) = puppets.exchange("a", wants=[want("plain")]).parcel
    call.expires = 1
    puppets.redis.set(keys.CALL + "held", msgspec.msgpack.encode(call))
    puppets.lapse("a")
    eventually(lambda: puppets.run(puppets.ledger.read, ["held"])[0].error_type == "worker_lost")

    assert puppets.beat("a").stops == ["held"]


def test_a_beat_that_was_overtaken_cannot_reopen_an_old_exchange(puppets):
    puppets.beat("a")
    puppets.submit(Record("first", "plain"), Record("second", "plain"))
    assert len(puppets.exchange("a", wants=[want("plain", 1)]).parcel) == 1

    assert puppets.run(puppets.ledger.beat, "a", 0, None) is None
    assert puppets.exchange("a", wants=[want("plain", 1)], repeat=True) is None


def test_calls_sent_together_are_handed_over_unless_they_compete_for_a_tool(puppets):
    puppets.listen("a")
    puppets.beat("a")
    puppets.exchange("a", wants=[Want(tool, 10) for tool in "xyz"])
    puppets.submit(Record("1", "x"), Record("2", "y"), Record("3", "z"), Record("4", "z", priority=5))

    assert sorted(call.id for call in puppets.handed_over()) == ["1", "2"]
    assert [call.id for call in puppets.exchange("a", wants=[Want("z", 1)]).parcel] == ["4"]
