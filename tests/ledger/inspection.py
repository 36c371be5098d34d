"""Checks on all that a Redis holds: the counts agree with the calls, and every key has an owner or an end."""

from collections import Counter

import msgspec

from callyard.states import FINAL
from callyard.store import keys, scripts
from callyard.store.records import Record

_LASTING = (keys.VERSION, keys.TOTALS, keys.CATALOG, keys.GATED, keys.STATS, keys.COUNTED, keys.STANDING)
_TRIMMED = (keys.FAILED, keys.DELIVERED, keys.AUDIT, keys.HOOKS, keys.PENDING)
_OF_CELERY = ("_kombu.binding",)
_WAITING = ("queued", "retrying", "blocked", "awaiting_approval")

# One script, so that the picture is of one moment even while workers run.
_SNAPSHOT = """
local readers = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
                 zset = {'ZRANGE', 0, -1}, stream = {'XLEN'}}
local rows = {}
for index, name in ipairs(redis.call('KEYS', '*')) do
  local kind = redis.call('TYPE', name).ok
  local reader = readers[kind]
  rows[index] = {name, kind, redis.call('PTTL', name), redis.call(reader[1], name, unpack(reader, 2))}
end
return rows
"""


class Snapshot:
    def __init__(self, redis):
        self.values, self.expiring = {}, set()
        for name, kind, ttl, value in redis.eval(scripts.COUNT.source + _SNAPSHOT, 0, b"\x90", 0):
            name = name.decode()
            if isinstance(value, list):
                value = [each.decode(errors="replace") for each in value]
            self.values[name] = dict(zip(value[::2], value[1::2], strict=True)) if kind == b"hash" else value
            if ttl >= 0:
                self.expiring.add(name)
        decode = msgspec.msgpack.Decoder(Record).decode
        self.calls = {id: decode(packed) for id, packed in self.under(keys.CALL).items()}
        self.open = {id: call for id, call in self.calls.items() if call.status not in FINAL}
        self.workers = set(self.get(keys.LEASES))

    def get(self, name):
        return self.values.get(name, {})

    def under(self, prefix):
        return {name[len(prefix) :]: value for name, value in self.values.items() if name.startswith(prefix)}

    def problems(self):
        return [*self._unowned_keys(), *self._stranded_calls(), *self._wrong_counts()]

    def _unowned_keys(self):
        yield from (f"staged text {name} was left behind" for name in self.under(keys.STAGED))
        for name in self.values.keys() - self.expiring:
            if not name.startswith(_LASTING + _TRIMMED + _OF_CELERY) and not self._is_owned(name):
                yield f"{name!r} has no owner and no expiry"

    def _is_owned(self, name):
        prefix, rest = name[: name.find(":", len("callyard:")) + 1], name.split(":", 2)[-1]
        value = self.values[name]
        if prefix == keys.CALL:
            return rest in self.open
        if prefix == keys.ARGUMENTS:
            return rest in self.open and not self.open[rest].arguments
        if prefix in (keys.WORKER, keys.HELD):
            return rest in self.workers
        if prefix in (keys.STOPS, keys.SEATS):
            return set(value) <= set(self.get(keys.HELD + rest))
        if prefix in (keys.IDLE, keys.OFFERS):
            return set(value) <= self.workers
        if prefix == keys.LANE:
            tool, lane = rest.split("\n", 1)
            return lane in self.get(keys.READY + tool)
        if prefix == keys.READY:
            return rest in self.get(keys.PENDING)
        if name in (keys.TIMERS, keys.APPROVALS):
            return set(value) <= self.open.keys()
        return name in (keys.LEASES, keys.SLOTS, keys.FOLLOWUPS)

    def _stranded_calls(self):
        in_lanes = {id for ids in self.under(keys.LANE).values() for id in ids}
        timers, approvals = set(self.get(keys.TIMERS)), set(self.get(keys.APPROVALS))
        awaited = Counter(id for call in self.open.values() for id in (*call.feeds, *call.precedes))
        for id, call in self.open.items():
            will_move = {
                "queued": id in (timers if call.timer else in_lanes),
                "retrying": id in timers,
                "awaiting_approval": id in timers and id in approvals,
                "blocked": call.waits == awaited[id] and (call.waits or id in self.get(keys.FOLLOWUPS)),
                "running": call.worker in self.workers and id in self.get(f"{keys.HELD}{call.worker}"),
            }
            if not will_move[call.status]:
                yield f"nothing will move {id} on from {call.status}"
            has_arguments = call.arguments or keys.ARGUMENTS + id in self.values
            if not has_arguments or {keys.CALL + id, keys.ARGUMENTS + id} & self.expiring:
                yield f"{id} is {call.status}, and it or its arguments may go"

    def _wrong_counts(self):
        actual = Counter((call.tool, call.status) for call in self.open.values())
        counted = Counter()
        for tool, stats in self.under(keys.STATS).items():
            counted.update({(tool, status): int(stats.get(status, 0)) for status in (*_WAITING, "running")})
        running = sum(call.status == "running" for call in self.open.values())
        totals = [int(self.get(keys.TOTALS).get(field, 0)) for field in ("depth", "running")]
        held = Counter(slot for holds in self.under(keys.SEATS).values() for slot in holds.values())
        slots = Counter({slot: int(count) for slot, count in self.get(keys.SLOTS).items()})
        for name, stored, true in [
            ("counts", counted, actual),
            ("depth and running", totals, [len(self.open) - running, running]),
            ("slots", slots, held),
        ]:
            if stored != true:
                yield f"the {name} are {stored}, and should be {true}"


def problems(redis):
    return Snapshot(redis).problems()
