"""The ledger's Lua, assembled: each script is the shared parts that it needs, then its own file."""

import hashlib
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from callyard.retry import MAX_LOSSES, UNKNOWN_OUTCOME
from callyard.states import TRANSITIONS
from callyard.store import keys

LONG_TEXT = 16_384  # a longer one is kept from Lua, and a longer result has a key of its own
OFFER_BYTES = 32_768  # a call takes one place of an offer, and one more for each of these in its arguments


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


def _constants() -> dict[str, str]:
    legal = "".join(f" {old}>{new} " for old, news in TRANSITIONS.items() for new in news)
    values = {**vars(keys), "MAX_LOSSES": MAX_LOSSES, "UNKNOWN_OUTCOME": UNKNOWN_OUTCOME, "TRANSITIONS": legal}
    values |= {"LONG_TEXT": LONG_TEXT, "OFFER_BYTES": OFFER_BYTES}
    return {name: repr(value) for name, value in values.items() if name.isupper()}


def _script(*parts: str) -> Script:
    body = "\n".join((files("callyard.store") / "lua" / f"{part}.lua").read_text() for part in ("base", *parts))
    # A full Redis must still let calls finish and be read. `submit` checks memory itself.
    source = "#!lua flags=allow-oom\n" + Template(body).substitute(_constants())
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


_CALLS = ("tallies", "changes", "lifecycle")
HELLO = _script("hello")
PUBLISH = _script("tallies", "publish")
SUBMIT = _script(*_CALLS, "staging", "submit")
READ = _script(*_CALLS, "read")
CANCEL = _script(*_CALLS, "cancel")
DECIDE = _script(*_CALLS, "decide")
FOLLOW_UP = _script(*_CALLS, "follow_up")
EXCHANGE = _script(*_CALLS, "staging", "holding", "claim", "exchange")
BEAT = _script(*_CALLS, "holding", "beat")
RELEASE = _script("release")
COUNT = _script("tallies", "count")
TRIM = _script("tallies", "trim")
TEND_HOOKS = _script("tend_hooks")
ALL = (HELLO, PUBLISH, SUBMIT, READ, CANCEL, DECIDE, FOLLOW_UP, EXCHANGE, BEAT, RELEASE, COUNT, TRIM, TEND_HOOKS)
