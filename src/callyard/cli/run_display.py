"""What a person sees of `run`: a progress bar, a table of results, questions, and a summary."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import timedelta

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from callyard.approvals import Approval, Decision, printable, terminal_approver
from callyard.cli.printing import result_row
from callyard.files.formats import Burst
from callyard.files.job import Job
from callyard.files.tally import Tally

_COLUMNS = (("line", 7), ("tool", 18), ("status", 20), ("result", None))


class Display:
    def __init__(self, *, reads_stdin: bool) -> None:
        self._reads_stdin = reads_stdin
        self._out = Console(file=sys.stdout)
        self._err = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live: Live | None = None
        self._terminal = threading.Lock()
        self._has_heading = False

    def note(self, message: str) -> None:
        self._err.print(printable(message))

    @contextmanager
    def watching(self, job: Job) -> Iterator[None]:
        started = time.monotonic()
        if sys.stderr.isatty():
            self._live = Live(
                console=self._err,
                get_renderable=lambda: _bar(job, time.monotonic() - started),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        try:
            yield
        except BaseException:
            self._stop_bar()
            if job.tally.resumable:
                self.note(f"Stopped after {job.tally.written:,} rows. To go on, run it again with --resume.")
            raise
        self._stop_bar()
        self.note(summary(job.tally, time.monotonic() - started))

    def show(self, burst: Burst) -> None:
        """Columns have fixed widths, so that each burst goes on from the last."""
        if not burst:
            return
        grid = Table(box=None, show_header=not self._has_heading, pad_edge=False, expand=True)
        for name, width in _COLUMNS:
            grid.add_column(name, width=width, ratio=None if width else 1, overflow="fold")
        for line, result in burst:
            grid.add_row(*(Text(printable(str(cell))) for cell in (line, *result_row(result)[1:4])))
        with self._terminal:
            # What goes through the bar's own console appears above the bar.
            (self._err if self._live else self._out).print(grid, soft_wrap=False)
        self._has_heading = True

    def approver(self, call: Approval) -> Decision:
        """Standard output is for results, and standard input may hold rows, so neither serves the question."""
        with self._terminal, ExitStack() as stack:
            if self._reads_stdin:
                try:
                    terminal = stack.enter_context(open("/dev/tty"))
                except OSError:
                    return Decision("deny", "there is no terminal to ask at")
                stack.callback(setattr, sys, "stdin", sys.stdin)
                sys.stdin = terminal
            if self._live:
                self._live.stop()
            with redirect_stdout(sys.stderr):
                decision = terminal_approver(call)
            if self._live:
                self._live.start()
            return decision

    def _stop_bar(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()


def summary(tally: Tally, seconds: float) -> str:
    earlier = f" ({tally.earlier:,} from before)" if tally.earlier else ""
    heading = (
        f"{tally.written:,} {'row' if tally.written == 1 else 'rows'}{earlier} in {seconds:.1f} s: "
        f"{tally.written - tally.failed:,} succeeded, {tally.failed:,} failed."
    )
    return "\n".join([heading, *(f"  {type}: {count:,}" for type, count in tally.errors.most_common())])


def _bar(job: Job, seconds: float) -> RenderableType:
    tally, share = job.tally, job.source.share_read()
    # Rows are not counted beforehand: the share of the file that has been read tells how many there are.
    total = tally.total or (round(tally.read / share) if share and tally.read else None)
    rate = (tally.written - tally.earlier) / max(seconds, 1e-3)
    figures = f"{tally.written:,} rows  {rate:,.0f}/s  {tally.failed:,} failed"
    if total and rate:
        figures += f"  {timedelta(seconds=round(max(0, total - tally.written) / rate))} left"
    grid = Table.grid(padding=(0, 2))
    grid.add_row(ProgressBar(total=total, completed=tally.written, width=24), Text(figures))
    return grid
