"""Save a ledger with every kind of record in it: `python -m tests.ledger.make_sample`.

Once a format is released its sample never changes, and later releases must open it or say that they cannot.
"""

import base64
import json
import tempfile
from contextlib import closing
from pathlib import Path

from callyard.results import Failure
from callyard.specs import ToolOptions, ToolSpec
from callyard.store import keys
from callyard.store.records import Record, Want, micros
from tests.ledger.puppets import WANTS, Puppets, report, want
from tests.rig import Rig

SAMPLE = Path(__file__).with_name(f"format-{keys.FORMAT}.jsonl")
DECADES = micros(50 * 365 * 86_400)
LARGE, LONG = "x" * 16_400, "y" * 600  # a result and arguments that get keys of their own
ARGUMENTS = '{"tag": "sample"}'


def populate(puppets):
    ledger = puppets.ledger

    def run(id, tool, *ends, delay=0, result='"done"', **fields):
        """Submit a call and start it. Each end but the last leads to another start."""
        puppets.submit(Record(id, tool, size=len(ARGUMENTS), **fields), arguments=ARGUMENTS)
        for attempt, end in enumerate(ends, 1):
            assert [call.id for call in puppets.exchange("old", wants=[want(tool, 1)]).parcel] == [id]
            if end:
                outcome, text = report(id, attempt, end, delay, result)
                outcome.share = 1 if end == "lost" else None
                puppets.exchange("old", [(outcome, text)])

    schema = {"type": "object", "properties": {"tag": {"type": "string"}}}
    specs = [ToolSpec(name=name, parameters=schema, options=ToolOptions(approval=name == "gated")) for name in WANTS]
    puppets.run(ledger.publish, specs)
    puppets.beat("old")
    run(
        "success",
        "plain",
        "lost",
        "success",
        caller="ann",
        context='{"tenant": 7}',
        priority=5,
        digest="d" * 24,
    )
    run("large", "plain", "success", result=json.dumps(LARGE), traceparent=f"00-{'1' * 32}-{'2' * 16}-01")
    run("stock", "plain", "success", celery=True)
    run("error", "plain", "retry", "error")
    run("retrying", "plain", "retry", delay=DECADES)
    run("running", "limited", None, watchers="inbox", expires=DECADES)
    puppets.exchange("old", notes=[{"id": "running", "attempt": 1, "progress": '{"done": 1, "total": 2}'}])
    run("paying", "once", None)
    run("cancelled", "plain", None)
    puppets.run(ledger.cancel, ["cancelled"], Failure.of("cancelled", "The call was cancelled."))
    run("approved", "gated", gated=True, caller="ann", approval_expires=DECADES)
    puppets.run(ledger.decide, "approved", "bob", None, True)
    run("parked", "gated", gated=True, approval_expires=DECADES)
    run("delayed", "plain", countdown=DECADES)
    run("rated", "each")
    puppets.exchange("old", wants=[Want("each", 1, interval=1e6)])
    puppets.submit(Record("long", "once"), arguments=json.dumps({"tag": LONG}))
    steps = [
        Record("batch.0", "plain", steps=3, feeds=("batch.1",), precedes=("batch.2",)),
        Record("batch.1", "plain", steps=3, waits=1, inputs='{"tag": ["batch.0", ["tag"]]}'),
        Record("batch.2", "plain", steps=3, waits=1),
    ]
    puppets.submit(*steps, arguments=ARGUMENTS)
    puppets.run(ledger.release, [], [], ["error"], 400)


def _text(value):
    """Readable where it can be. DUMP is of no use, since its bytes differ between servers."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def _commands(redis, name):
    kind = redis.type(name)
    if kind == b"string":
        yield [b"SET", name, redis.get(name)]
    elif kind == b"hash":
        yield [b"HSET", name, *(part for pair in redis.hgetall(name).items() for part in pair)]
    elif kind == b"list":
        yield [b"RPUSH", name, *redis.lrange(name, 0, -1)]
    elif kind == b"set":
        yield [b"SADD", name, *sorted(redis.smembers(name))]
    elif kind == b"zset":
        rows = redis.zrange(name, 0, -1, withscores=True)
        yield [b"ZADD", name, *(part for member, score in rows for part in (b"%d" % score, member))]
    else:
        for id, fields in redis.xrange(name):
            yield [b"XADD", name, id, *(part for pair in fields.items() for part in pair)]
    if redis.pttl(name) > 0:
        yield [b"EXPIRE", name, b"86400"]


def save(redis):
    commands = (command for name in sorted(redis.keys()) for command in _commands(redis, name))
    return "".join(json.dumps([*map(_text, command)]) + "\n" for command in commands)


def load(redis, text):
    for command in map(json.loads, text.splitlines()):
        redis.execute_command(
            *(base64.b64decode(part["base64"]) if isinstance(part, dict) else part for part in command)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Rig(folder)) as rig:
        server = rig.server()
        puppets = rig.own(Puppets(server))
        populate(puppets)
        puppets.lapse("old")
        SAMPLE.write_text(save(server.redis))
