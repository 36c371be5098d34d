"""Where Landlock is older, seccomp takes over. This kernel is asked for only what an older one has."""

import asyncio
import json
import sys
from pathlib import Path

import msgspec
import pytest

from callyard import Sandbox
from callyard.sandbox import landlock
from callyard.sandbox.enclosure import Broker, Enclosure
from tests.sandbox.misdeed_table import FORBIDDEN


async def run_by_hand(toolbox, policy, calls):
    code = [toolbox.parent, *map(Path, sys.path)]
    enclosure = Enclosure(Sandbox(**policy), code=code, broker=Broker((), False), on_refusal=print)
    await enclosure.open()
    try:
        lines = [(enclosure.grants, enclosure.cell().grants, policy), *calls]
        pipe = asyncio.subprocess.PIPE
        parent = await asyncio.create_subprocess_exec(
            sys.executable, toolbox.with_name("by_hand.py"), env=enclosure.env, stdin=pipe, stdout=pipe
        )
        output, _ = await parent.communicate(b"\n".join(map(msgspec.json.encode, lines)))
        return [json.loads(line) for line in output.splitlines()]
    finally:
        await enclosure.close()


@pytest.mark.parametrize("abi", [pytest.param(1, id="linux-5.15"), pytest.param(4, id="linux-6.8")])
def test_misdeeds_are_contained_and_chores_work(monkeypatch, toolbox, victims, sites, abi):
    monkeypatch.setattr(landlock, "abi", lambda: abi)
    misdeeds = [name for name in FORBIDDEN if name not in ("fork", "run_a_program")]
    chores = [
        ("signal_itself", {}),
        ("programs", {}),
        ("urllib_get", {"url": f"http://localhost:{sites.plain.port}/"}),
    ]
    before = victims.state()
    calls = [*chores, *((name, victims.targets) for name in misdeeds)]
    outcomes = asyncio.run(run_by_hand(toolbox, {"subprocess": True, "network": ["localhost"]}, calls))
    assert outcomes[:3] == [2, ["hi\n", "42\n", "killed"], "hello"]
    assert dict(zip(misdeeds, outcomes[3:], strict=True)) == dict.fromkeys(misdeeds, "security")
    assert victims.state() == before
