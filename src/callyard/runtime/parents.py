"""The worker's side of the warm parents: one for each toolbox and policy, with the runners that it has forked."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from callyard.errors import SetupError
from callyard.redact import secret_values
from callyard.results import Failure
from callyard.runner import wire
from callyard.runtime.channel import Channel
from callyard.runtime.logs import fields, log
from callyard.runtime.output import Output
from callyard.runtime.runners import Runner
from callyard.sandbox.enclosure import Broker, Cell, Enclosure
from callyard.sandbox.policy import Sandbox
from callyard.specs import ToolSpec

if TYPE_CHECKING:
    from callyard.runtime.crew import Crew
    from callyard.runtime.floor import Floor

STARTING_AT_ONCE = 16
_AFTER_TROUBLE = 0.2
_AFTER_DEATH = 1.0
_ANSWER_WITHIN = 10.0


@dataclass(frozen=True)
class Charter:
    """What a warm parent imports and serves. The import sees all of `import_env`, and tools only `env`."""

    target: str
    path: Sequence[str]
    code: Sequence[Path]
    import_env: Sequence[str]
    env: Sequence[str]
    sandbox: Sandbox
    tools: Sequence[ToolSpec]


class Parent:
    def __init__(self, charter: Charter, floor: "Floor", broker: Broker) -> None:
        self.charter, self.floor = charter, floor
        self.enclosure = Enclosure(charter.sandbox, code=charter.code, broker=broker, on_refusal=self._on_refusal)
        self._env = {name: os.environ[name] for name in charter.import_env if name in os.environ}
        self.secrets = secret_values(self._env)
        self.start_limit = max(10, *(spec.options.time_limit for spec in charter.tools))
        self.runners: set[Runner] = set()
        self.idle: list[Runner] = []
        self.starting: set[Runner] = set()
        self.wanting: dict[Crew, None] = {}  # crews with calls and no runner for them, in order
        self._answers: deque[Callable[[int | str | None], None]] = deque()
        self._process: subprocess.Popen[bytes] | None = None
        self._forks_from = float("inf")
        self._silent_since: float | None = None
        self._reviving: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.enclosure.open()
        await self._launch()

    async def stop(self) -> None:
        if self._reviving:
            self._reviving.cancel()
        self._bury()
        await self.enclosure.close()

    def on_offer(self) -> int:
        """How many runners could take a call now or very soon."""
        return len(self.idle) + len(self.starting) + self._may_fork()

    def lend(self, crew: "Crew", needed: int) -> Runner | None:
        """An idle runner. If there is none, up to `needed` are started, and the crew hears when one is ready."""
        if self.idle:
            return self.idle.pop()
        self.wanting[crew] = None
        for _ in range(min(needed - len(self.starting), self._may_fork())):
            self.fork()
        return None

    def take_back(self, runner: Runner) -> None:
        self.starting.discard(runner)
        self.idle.append(runner)
        runner.idle_since, runner.idle_cpu = time.monotonic(), None
        if self.wanting:
            crews, self.wanting = self.wanting, {}
            for crew in crews:
                crew.dispatch()

    def fork(self) -> None:
        if not self._may_fork():
            return
        self.floor.make_room()
        try:
            runner = Runner(self)
        except OSError as error:
            self.hold_off(str(error))
            return
        self.runners.add(runner)
        self.starting.add(runner)
        self.floor.watch(runner)
        ends = [runner.channel.far.fileno(), runner.output.far, runner.channel.quiet_far]
        self._answers.append(lambda pid: runner.on_forked(pid if isinstance(pid, int) else 0))
        with suppress(OSError):  # the parent has died, and its hang-up is on the way
            socket.send_fds(self._channel.socket, [wire.frame(wire.Fork(runner.cell.grants))], ends)
        runner.channel.far.close()
        os.close(runner.channel.quiet_far)
        os.close(runner.output.far)

    def reap(self, pid: int, then: Callable[[int | None], None]) -> None:
        if self._process is None:
            asyncio.get_running_loop().call_soon(then, None)
        else:
            self._answers.append(lambda code: then(code if isinstance(code, int) else None))
            self._channel.send(wire.Reap(pid))

    def forget(self, runner: Runner) -> None:
        self.runners.discard(runner)
        self.withdraw(runner)

    def withdraw(self, runner: Runner) -> None:
        self.starting.discard(runner)
        if runner in self.idle:
            self.idle.remove(runner)

    def hold_off(self, reason: str, seconds: float = _AFTER_TROUBLE) -> None:
        log.error("Cannot start a runner: %s", reason, extra=fields(toolbox=self.charter.target))
        self._forks_from = max(self._forks_from, time.monotonic() + seconds)

    def inspect(self) -> None:
        """Replace a parent that has stopped answering: calls wait on its forks, and on its word that a runner died."""
        now = time.monotonic()
        if not self._answers or self._forks_from == float("inf"):
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = now
        elif now - self._silent_since > _ANSWER_WITHIN and not self._channel.read():
            self._on_death()

    def _may_fork(self) -> int:
        if time.monotonic() < self._forks_from:
            return 0
        return max(0, min(STARTING_AT_ONCE - len(self.starting), self.floor.vacancies(self)))

    async def _launch(self) -> None:
        charter = self.charter
        self._channel = Channel(wire.Frames[int | str](int | str), self._on_answers, self._on_death)
        self._output = Output(self.secrets, lambda _: None)
        far = self._channel.far.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", "callyard.runner.parent", str(far)],
            env={**self.enclosure.env, **self._env, "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
            stdin=subprocess.DEVNULL,
            stdout=self._output.far,
            stderr=self._output.far,
            pass_fds=[far],
            start_new_session=True,  # so that Ctrl-C reaches the worker alone
        )
        self._channel.far.close()
        os.close(self._output.far)
        imported: asyncio.Future[int | str | None] = asyncio.get_running_loop().create_future()
        self._answers.append(lambda answer: None if imported.done() else imported.set_result(answer))
        setup = wire.Setup(
            charter.target,
            list(charter.path),
            [spec.name for spec in charter.tools],
            [name for name in charter.import_env if name not in charter.env],
            charter.sandbox.model_dump_json(),
            self.enclosure.grants,
            self.floor.settings.json_limits,
        )
        self._channel.send(setup)
        if (answer := await imported) != 0:
            self._bury()
            raise SetupError(answer or f"The process that imports {charter.target} died. Its output is in the log.")
        self._forks_from = 0

    def _on_answers(self, answers: list[int | str]) -> None:
        self._silent_since = None
        for answer in answers:
            self._answers.popleft()(answer)

    def _on_death(self) -> None:
        was_serving = self._forks_from != float("inf")
        self._bury()
        if was_serving:
            self._reviving = asyncio.create_task(self._revive())

    async def _revive(self) -> None:
        log.error("A warm parent died. Starting another.", extra=fields(toolbox=self.charter.target))
        while True:
            try:
                await self._launch()
                return
            except (SetupError, OSError) as error:
                log.error("%s", error)
                await asyncio.sleep(_AFTER_DEATH)

    def _bury(self) -> None:
        process, self._process, self._forks_from = self._process, None, float("inf")
        if process is None:
            return
        for runner in list(self.runners):
            runner.kill()
        self._channel.close()
        process.kill()
        process.wait()
        self._output.close()
        while self._answers:
            self._answers.popleft()(None)

    def _on_refusal(self, cell: Cell | None, failure: Failure) -> None:
        jobs = next((list(runner.jobs.values()) for runner in self.runners if runner.cell is cell), [])
        self.floor.reports.violation(jobs, failure)
