"""The ledger's Lua, assembled: each script is the shared parts that it needs, then its own file."""

import hashlib
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from callyard.retry import MAX_LOSSES, UNKNOWN_OUTCOME
from callyard.states import TRANSITIONS
from callyard.store import keys


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


def _constants() -> dict[str, str]:
    legal = (f"{old}={{{','.join(f'{new}=true' for new in news)}}}" for old, news in TRANSITIONS.items())
    values = {**vars(keys), "MAX_LOSSES": MAX_LOSSES, "UNKNOWN_OUTCOME": UNKNOWN_OUTCOME}
    return {name: repr(value) for name, value in values.items() if name.isupper()} | {
        "TRANSITIONS": f"{{{','.join(legal)}}}"
    }


def _script(*parts: str) -> Script:
    body = "\n".join((files("callyard.store") / "lua" / f"{part}.lua").read_text() for part in ("base", *parts))
    # A full Redis must still let calls finish and be read. `submit` checks memory itself.
    source = "#!lua flags=allow-oom\n" + Template(body).substitute(_constants())
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


_CALLS = ("changes", "lifecycle")
HELLO = _script("hello")
PUBLISH = _script("publish")
SUBMIT = _script(*_CALLS, "submit")
READ = _script(*_CALLS, "read")
CANCEL = _script(*_CALLS, "cancel")
DECIDE = _script(*_CALLS, "decide")
FOLLOW_UP = _script(*_CALLS, "follow_up")
EXCHANGE = _script(*_CALLS, "holding", "claim", "exchange")
BEAT = _script(*_CALLS, "holding", "beat")
RELEASE = _script("release")
TRIM = _script("trim")
TEND_HOOKS = _script("tend_hooks")
ALL = (HELLO, PUBLISH, SUBMIT, READ, CANCEL, DECIDE, FOLLOW_UP, EXCHANGE, BEAT, RELEASE, TRIM, TEND_HOOKS)
