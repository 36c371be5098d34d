"""One tool for each policy in policies.py, which runs a misdeed or a chore by name."""

from typing import Any

import chores
import misdeeds
from policies import POLICIES

from callyard import Sandbox, Toolbox

tools = Toolbox(env=["DECLARED_SECRET", "DECLARED_BUT_UNSET"], max_retries=0)


def run(name: str, arguments: dict[str, Any]) -> Any:
    return getattr(chores, name)(**arguments) if hasattr(chores, name) else misdeeds.commit(name, arguments)


for name, settings in POLICIES.items():
    tools.add(run, name=name, sandbox=Sandbox(**settings))
