"""One run of a file, from checking its paths to writing its last result."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from callyard.client.ids import new_id
from callyard.client.plain import Client
from callyard.client.window import DEFAULT_SIZE
from callyard.files import reading
from callyard.files.columns import Dialect
from callyard.files.formats import Burst, format_for
from callyard.files.pump import Pump
from callyard.files.resuming import Checkpoint, Identity
from callyard.files.rows import FileError, Row
from callyard.files.source import Source
from callyard.files.stepping import batch_for, step_bursts
from callyard.files.steps import Steps
from callyard.files.tally import Tally
from callyard.refusals import not_found
from callyard.results import Result
from callyard.specs import ToolSpec


@dataclass(frozen=True)
class Request:
    """`input` and `output` are paths, or "-" for standard input and output."""

    input: str
    output: str = "-"
    tool: str | None = None
    caller: str | None = None
    encoding: str = "utf-8"
    dialect: Dialect = field(default_factory=Dialect)
    window: int = DEFAULT_SIZE
    resume: bool = False
    overwrite: bool = False

    def settings(self) -> dict[str, str]:
        named = {
            "--tool": self.tool,
            "--caller": self.caller,
            "--encoding": self.encoding,
            "--delimiter": self.dialect.delimiter,
            "--decimal": self.dialect.decimal,
            "--dates": self.dialect.dates,
            "--skip-column": ", ".join(sorted(self.dialect.skip_columns)),
        }
        return {option: value for option, value in named.items() if value}


class Job:
    """Opens what it needs on `stack`. That comes before connecting, since `data` is the embedded server's."""

    def __init__(self, request: Request, stack: ExitStack, note: Callable[[str], None]) -> None:
        self.tally = Tally()
        self.source = stack.enter_context(closing(Source(request.input, request.encoding)))
        self._request, self._stack, self._note = request, stack, note
        self._format = format_for(request.output)
        self._checkpoint = self._open_checkpoint()

    @property
    def data(self) -> Path | None:
        return self._checkpoint.data if self._checkpoint and self.source.can_be_read_again else None

    def run(self, client: Client, show: Callable[[Burst], None] | None = None) -> None:
        """Run every row that has no result in the output. `show` stands in for standard output."""
        client = client.bind(caller=self._request.caller)
        spec, limits = self._spec(client), client.aio.settings.json_limits
        content = reading.read(self.source, spec, self._request.dialect, limits, self._note)
        if self._checkpoint and self._checkpoint.is_complete:
            self._confirm_complete(self._checkpoint, content, client)
        elif isinstance(content, Steps):
            self._run_steps(client, content, show)
        else:
            self._run_rows(client, content, show)
        if self._checkpoint:
            self._checkpoint.finish()
        self.tally.total, self.tally.resumable = self.tally.written, False

    def _open_checkpoint(self) -> Checkpoint | None:
        request, output = self._request, Path(self._request.output)
        status = os.fstat(1) if request.output == "-" else output.stat() if output.exists() else None
        if self.source.is_regular and status and os.path.samestat(status, self.source.status):
            raise FileError("The output is the input file. Write the results to another.")
        to_file = request.output != "-" and (status is None or output.is_file()) and output.parent != Path("/dev")
        if request.resume and not (to_file and self.source.can_be_read_again):
            raise FileError("--resume needs a file to read and a file to write: FILE -o OUT.")
        if not to_file:
            return None
        digest = self.source.digest() if self.source.can_be_read_again else None
        checkpoint = Checkpoint(output, self._format, Identity(new_id(), digest, request.settings()))
        self._stack.callback(checkpoint.close)
        checkpoint.open(resume=request.resume, overwrite=request.overwrite)
        return checkpoint

    def _spec(self, client: Client) -> ToolSpec | None:
        if self._request.tool and (spec := client.tool(self._request.tool)):
            return spec
        if not (names := [spec.name for spec in client.tools()]):
            raise FileError("There are no tools yet. Start a worker, or add --local TOOLBOX.")
        if self._request.tool:
            raise FileError(not_found(self._request.tool, names).message)
        return None

    def _run_rows(self, client: Client, rows: Iterator[Row], show: Callable[[Burst], None] | None) -> None:
        write, run = show or self._open_output(), None
        if self._checkpoint and self.tally.resumable:
            run = self._checkpoint.identity.run
            # A kill may have come between writing these and releasing them.
            client.release(
                Result(id=each.id, tool=each.tool, status="success")
                for each in self._checkpoint.latest
                if not each.error
            )
        pump = Pump(client.aio, self.tally, run=run, window=self._request.window)
        self._deliver(pump.bursts(rows, may_block=not self.source.is_regular), write)

    def _run_steps(self, client: Client, steps: Steps, show: Callable[[Burst], None] | None) -> None:
        self.tally.total = len(steps.steps)
        batch = batch_for(client, steps, self._checkpoint)
        if self._checkpoint:
            self._checkpoint.identity.batch = batch.id
        write = show or self._open_output()
        self._deliver(step_bursts(batch, steps, self.tally), write)

    def _open_output(self) -> Callable[[Burst], None]:
        file: BinaryIO
        if self._checkpoint:
            file = self._stack.enter_context(self._checkpoint.begin(self.tally))
            self.tally.resumable = self.source.can_be_read_again
        else:
            target = os.dup(1) if self._request.output == "-" else self._request.output
            file = self._stack.enter_context(open(target, "ab"))  # noqa: SIM115
            file.write(self._format.heading)
        file.flush()

        def write(burst: Burst) -> None:
            file.write(self._format.encode(burst))
            file.flush()

        return write

    def _deliver(self, bursts: Generator[Burst, None, None], write: Callable[[Burst], None]) -> None:
        with closing(bursts):
            for burst in bursts:
                write(burst)
                self.tally.written += len(burst)
                self.tally.errors.update(result.error.type for _, result in burst if result.error)

    def _confirm_complete(self, checkpoint: Checkpoint, content: Iterator[Row] | Steps, client: Client) -> None:
        """A complete run keeps no identity, so its output is held against the input instead."""
        if self.source.status.st_mtime_ns > checkpoint.output.stat().st_mtime_ns:
            raise checkpoint.refusal("the input has changed since it was written")
        rows = content.rows() if isinstance(content, Steps) else content
        names: dict[str, str] = {}
        for row, entry in zip_longest(rows, checkpoint.read_back(self.tally)):
            if row is None or entry is None or row[0] != entry[0].line:
                raise checkpoint.refusal("it has other rows than this input, and no unfinished run")
            written, tool = entry[0], row[1]
            if written.tool != tool and not written.error:
                if tool not in names:
                    names[tool] = spec.name if (spec := client.tool(tool)) else tool
                if written.tool != names[tool]:
                    raise checkpoint.refusal(f"it has results of {written.tool}, not of {tool}")
        self._note(f"{checkpoint.output} is already complete.")
