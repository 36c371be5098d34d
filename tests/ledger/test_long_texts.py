"""Arguments and results that are too long to pass through Lua."""

import json

import pytest

from callyard.store import keys
from callyard.store.ledger import Submitted
from callyard.store.records import Record
from callyard.store.scripts import LONG_TEXT, OFFER_BYTES
from tests.ledger.inspection import problems
from tests.ledger.puppets import report, want

FIRST, SECOND = (json.dumps({"text": letter * LONG_TEXT}, ensure_ascii=False) for letter in "aé")


def test_each_call_of_a_mixed_request_gets_its_own_text(puppets):
    texts = {"a": "{}", "b": FIRST, "c": '{"text": "%s"}' % ("x" * 600), "d": SECOND}
    puppets.run(puppets.ledger.submit, [Record(id, "plain") for id in texts], list(texts.values()))
    puppets.beat("w")
    parcel = puppets.exchange("w", wants=[want("plain")]).parcel
    assert {call.id: puppets.run(puppets.ledger.arguments, call).decode() for call in parcel} == texts

    puppets.exchange("w", [report(id, 1, "success", result=text) for id, text in texts.items()])
    ended = puppets.run(puppets.ledger.read, list(texts))
    assert all(puppets.run(puppets.ledger.fill, call) for call in ended)
    assert {call.id: call.result for call in ended} == texts
    assert 80_000 < puppets.redis.ttl(keys.RESULT + "b") <= 86_400
    assert problems(puppets.redis) == []


def test_a_repeated_id_and_a_stale_report_change_no_text(puppets):
    puppets.submit(Record("a", "plain"), arguments=FIRST)
    puppets.submit(Record("a", "plain"), arguments=SECOND)
    assert puppets.redis.get(keys.ARGUMENTS + "a").decode() == FIRST

    puppets.beat("w")
    puppets.exchange("w", wants=[want("plain")])
    puppets.exchange("w", [report("a", 1, "success", result=FIRST)])
    assert puppets.exchange("w", [report("a", 1, "success", result=SECOND)]).stale == ["a"]
    assert puppets.exchange("w", [report("a", 1, "success", result=SECOND)], repeat=True) is None
    assert puppets.redis.get(keys.RESULT + "a").decode() == FIRST
    assert problems(puppets.redis) == []


def test_a_call_whose_text_a_full_redis_refused_is_not_stored(puppets):
    puppets.submit(Record("small", "plain"))  # so that the script itself sees no need to check memory
    puppets.redis.config_set("maxmemory", 1)
    reply = Submitted.of(puppets.submit(Record("long", "plain"), arguments=FIRST))
    puppets.redis.config_set("maxmemory", 0)

    assert (reply.refused, reply.reason) == (["long"], "memory")
    assert problems(puppets.redis) == []


@pytest.mark.parametrize("trouble", [("SCRIPT", "FLUSH"), ("CLIENT", "KILL", "TYPE", "normal")])
def test_a_text_is_sent_again_with_its_script(puppets, trouble):
    puppets.beat("w")
    puppets.redis.execute_command(*trouble)

    assert Submitted.of(puppets.submit(Record("a", "plain"), arguments=FIRST)).refused == []
    assert puppets.redis.get(keys.ARGUMENTS + "a").decode() == FIRST
    assert problems(puppets.redis) == []


def test_long_arguments_use_up_an_offer_sooner(puppets):
    puppets.listen("w")
    puppets.beat("w")
    puppets.exchange("w", wants=[want("plain", 10)])
    for id in "abcd":
        puppets.submit(Record(id, "plain", size=3 * OFFER_BYTES), arguments=FIRST)

    assert [call.id for call in puppets.handed_over()] == ["a", "b"]
