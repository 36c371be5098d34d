"""Clients, workers and people in any order, against the real scripts."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from callyard.results import Failure
from callyard.states import FINAL, TRANSITIONS
from callyard.store import keys
from callyard.store.audit import read_entry
from callyard.store.records import Record, micros
from tests.ledger.inspection import Snapshot
from tests.ledger.puppets import FAILURE, WANTS, report, want

WORKERS = ("a", "b")
ENDS = ("success", "large success", "error", "retry", "retry later", "lost", "rerun", "unstarted")
MOMENT, HOUR = 1, micros(3600)
CHANGES = {(old, new) for old, news in TRANSITIONS.items() for new in news}
STATUSES = {new for _, new in CHANGES}

workers, tools = st.sampled_from(WORKERS), st.sampled_from(list(WANTS))
picks = st.integers(0, 50)
texts = st.sampled_from(["{" + " " * size + "}" for size in (0, 2000, 20_000)])  # in the record, beside it, staged
drafts = st.fixed_dictionaries(
    {
        "tool": tools,
        "caller": st.sampled_from([None, "ann"]),
        "priority": st.sampled_from([0, 5]),
        "countdown": st.sampled_from([0, 0, MOMENT, HOUR]),
        "expires": st.sampled_from([0, 0, 0, MOMENT]),
        "gated": st.booleans(),  # a client with an old catalog may not know
    }
)


def as_report(call, attempt, end):
    if end == "large success":
        return report(call.id, attempt, "success", result=f'"{"x" * 20_000}"')
    if not end.startswith("retry"):
        return report(call.id, attempt, end)
    # That an at_most_once call has no retry is the worker's decision, in `retry.settle`.
    return report(call.id, attempt, "error" if call.once else "retry", delay=0 if end == "retry" else HOUR)


class Machine(RuleBasedStateMachine):
    """`held` is what each worker believes, which the ledger may long have overruled."""

    def __init__(self, puppets, seen):
        super().__init__()
        puppets.redis.flushall()
        puppets.listen(*WORKERS)
        self.puppets, self.ledger, self.seen = puppets, puppets.ledger, seen
        self.held = {worker: {} for worker in WORKERS}
        self.sent, self.statuses, self.finals, self.starts = [], {}, {}, Counter()
        self.last_entry = "0"
        self.now = Snapshot(puppets.redis)

    def record(self, draft, **fields):
        record = Record(f"call{len(self.sent)}", **draft, **fields, approval_expires=HOUR)
        record.gated &= record.tool == "gated"
        self.sent.append(record)
        return record

    def pick(self, number, among=None):
        ids = sorted(self.now.calls if among is None else among)
        return ids[number % len(ids)]

    def with_status(self, status):
        return [id for id, call in self.now.open.items() if call.status == status]

    def take(self, calls):
        for call in calls:
            self.held[call.worker][call.id] = call.attempt
            self.starts[call.id] += 1
            assert call.attempt == self.starts[call.id]
            assert call.attempt == 1 or not WANTS[call.tool].get("once")
            assert call.once == WANTS[call.tool].get("once", False)
            assert call.approver or call.tool != "gated"

    @initialize(first=st.lists(drafts, min_size=3, max_size=6))
    def join(self, first):
        for worker in WORKERS:
            self.puppets.beat(worker)
        self.submit(first)

    @rule(many=st.lists(drafts, min_size=1, max_size=3), arguments=texts)
    def submit(self, many, arguments="{}"):
        self.puppets.submit(*(self.record(draft) for draft in many), arguments=arguments)

    @rule()
    def submit_refused(self):
        self.puppets.submit(self.record({"tool": "plain"}, error=FAILURE.model_dump_json(), error_type="execution"))

    @rule(first=drafts, second=drafts, link=st.sampled_from(["feeds", "precedes", "pipes"]), arguments=texts)
    def submit_batch(self, first, second, link, arguments="{}"):
        earlier, later = self.record(first, steps=2), self.record(second, steps=2, waits=1)
        setattr(earlier, "precedes" if link == "precedes" else "feeds", (later.id,))
        later.inputs = "{}" if link == "pipes" else None
        self.puppets.submit(earlier, later, arguments=arguments)

    @rule(number=picks)
    def submit_again(self, number):
        self.puppets.submit(self.sent[number % len(self.sent)])

    @rule(worker=workers, ends=st.lists(st.sampled_from(ENDS), max_size=4), room=st.integers(0, 3))
    def exchange(self, worker, ends, room):
        held, before = self.held[worker], self.now.calls
        attempts = list(held.items())[: len(ends)]
        reports = [as_report(before[id], attempt, end) for (id, attempt), end in zip(attempts, ends, strict=False)]
        wants = [want(tool, room) for tool in WANTS]
        reply = self.puppets.exchange(worker, reports, wants)
        assert (reply is None) == (worker not in self.now.workers)
        if reply is None:
            return
        assert set(reply.stale) == {
            id
            for id, attempt in attempts
            if (before[id].status, before[id].worker, before[id].attempt) != ("running", worker, attempt)
        }
        for outcome, _ in reports:
            del held[outcome.id]
            self.starts[outcome.id] -= outcome.end == "unstarted" and outcome.id not in reply.stale
        self.take(reply.parcel)
        assert all(self.puppets.run(self.ledger.arguments, call) for call in reply.parcel)
        assert self.puppets.exchange(worker, reports, wants, repeat=True) is None

    @rule(worker=workers, end=st.sampled_from(ENDS))
    def work(self, worker, end):
        self.exchange(worker, [end], 2)

    @rule(worker=workers)
    def beat(self, worker):
        self.puppets.beat(worker)

    @rule(worker=workers)
    def sleep_past_the_lease(self, worker):
        self.puppets.lapse(worker)
        self.puppets.rescue()
        assert not self.puppets.redis.exists(keys.HELD + worker)
        self.puppets.beat(worker)

    @rule(worker=workers)
    def leave(self, worker):
        self.puppets.run(self.ledger.leave, worker)

    @rule(number=picks)
    def cancel(self, number):
        (call,) = self.puppets.run(self.ledger.cancel, [self.pick(number)], Failure.of("cancelled", "No."))
        assert call.status in FINAL

    @rule()
    def read(self):
        assert len(self.puppets.run(self.ledger.read, list(self.now.calls), "inbox")) == len(self.now.calls)

    @precondition(lambda self: self.with_status("awaiting_approval"))
    @rule(number=picks, answer=st.sampled_from(["allow", "allow", "always", "deny"]))
    def decide(self, number, answer):
        denial = Failure.of("denied", "No.") if answer == "deny" else None
        id = self.pick(number, self.with_status("awaiting_approval"))
        self.puppets.run(self.ledger.decide, id, "someone", denial, answer == "always")

    @precondition(lambda self: self.now.get(keys.FOLLOWUPS))
    @rule(number=picks, fits=st.booleans(), arguments=texts)
    def pipe(self, number, fits, arguments):
        what = {"id": self.pick(number, self.now.get(keys.FOLLOWUPS))}
        done = (what, arguments) if fits else (what | {"error_type": FAILURE.type}, FAILURE.model_dump_json())
        self.puppets.run(self.ledger.follow_up, [done])

    @invariant()
    def the_ledger_is_whole(self):
        self.take(self.puppets.handed_over())
        self.now = Snapshot(self.puppets.redis)
        assert self.now.problems() == []
        assert self.now.calls.keys() == {record.id for record in self.sent}
        self.every_change_is_in_the_table()
        self.final_results_stay()
        self.concurrency_is_limited()

    def every_change_is_in_the_table(self):
        for entry_id, fields in self.puppets.redis.xrange(keys.AUDIT, f"({self.last_entry}"):
            self.last_entry = entry_id.decode()
            for event in read_entry(self.last_entry, fields[b"events"]):
                if event.event in STATUSES:
                    old = self.statuses.get(event.call_id, "new")
                    assert event.event in TRANSITIONS[old]
                    self.statuses[event.call_id] = event.event
                    self.seen.add((old, event.event))
        assert self.statuses == {id: call.status for id, call in self.now.calls.items()}

    def final_results_stay(self):
        for id in self.now.calls.keys() - self.now.open.keys():
            assert self.finals.setdefault(id, self.now.calls[id]) == self.now.calls[id]
        stats = self.now.under(keys.STATS).values()
        assert sum(int(each.get(status, 0)) for each in stats for status in FINAL) == len(self.finals)

    def concurrency_is_limited(self):
        running = [self.now.calls[id] for id in self.with_status("running")]
        assert sum(call.tool == "limited" for call in running) <= 2
        assert max(Counter(call.caller for call in running if call.tool == "each").values(), default=0) <= 1


@pytest.mark.parametrize("examples", [40, pytest.param(200, marks=pytest.mark.ci)])
def test_no_order_of_events_breaks_the_ledger(puppets, examples):
    seen = set()
    budget = settings(
        max_examples=examples,
        stateful_step_count=40,
        phases=[Phase.generate],  # shrinking against a real server takes minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(puppets, seen), settings=budget)

    assert len(seen) > len(CHANGES) / 2


def test_every_change_in_the_table_can_happen(puppets):
    seen = set()
    machine = Machine(puppets, seen)
    plain, gated, unaware = {"tool": "plain"}, {"tool": "gated", "gated": True}, {"tool": "gated"}
    for step, *arguments in [
        (machine.join, [plain] * 3),
        (machine.exchange, "a", [], 3),
        (machine.exchange, "a", ["retry", "retry later", "lost"], 0),
        (machine.cancel, 1),
        (machine.exchange, "a", [], 3),
        (machine.exchange, "a", ["success", "error"], 0),
        (machine.submit, [gated, unaware]),
        (machine.exchange, "a", [], 3),
        (machine.decide, 0, "deny"),
        (machine.decide, 0, "allow"),
        (machine.cancel, 4),
        (machine.submit_refused,),
        *[(machine.submit_batch, plain, later, "feeds") for later in (plain, gated, plain)],
        (machine.exchange, "a", [], 3),
        (machine.exchange, "a", ["success", "success", "error"], 0),
    ]:
        step(*arguments)
        machine.the_ledger_is_whole()

    assert seen == CHANGES
