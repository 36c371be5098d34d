"""The reports that the ledger has yet to hear."""

from collections import defaultdict, deque
from collections.abc import Sequence

from callyard.runtime.job import Job
from callyard.store.records import Outcome

MAX_REPORTS, MAX_BYTES = 256, 4 * 2**20
_FEW = 16

Report = tuple[Outcome, str, Job | None]
"""An outcome; its result, its final error or how its runner was lost; and its job."""


class Outbox:
    """Each tool has a line of its own, so that one's flood of results does not hold up another's."""

    def __init__(self) -> None:
        self._lines: defaultdict[str, deque[Report]] = defaultdict(deque)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, report: Report) -> None:
        self._lines[_tool(report)].append(report)

    def put_back(self, reports: Sequence[Report]) -> None:
        for report in reversed(reports):
            self._lines[_tool(report)].appendleft(report)

    def count(self, tool: str) -> int:
        return len(self._lines.get(tool, ()))

    def ids(self) -> set[str]:
        return {outcome.id for line in self._lines.values() for outcome, _, _ in line}

    def take(self) -> list[Report]:
        """The next exchange's: a few of each tool, then as many as fit. The tool that fills it goes to the back."""
        taken, size = list[Report](), 0
        for share in (_FEW, MAX_REPORTS):
            for tool, line in list(self._lines.items()):
                most = min(len(taken) + share, MAX_REPORTS)
                while line and len(taken) < most and size < MAX_BYTES:
                    taken.append(report := line.popleft())
                    size += len(report[1])
                is_full = len(taken) == MAX_REPORTS or size >= MAX_BYTES
                if is_full or not line:
                    del self._lines[tool]
                if is_full:
                    if line:
                        self._lines[tool] = line
                    return taken
        return taken


def _tool(report: Report) -> str:
    job = report[2]
    return job.record.tool if job else ""
