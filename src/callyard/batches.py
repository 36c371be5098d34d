"""Steps that depend on each other: their order, and the piping of results into arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from pydantic import BaseModel

from callyard.errors import InvalidBatch

MAX_STEPS = 10_000
Mode = Literal["parallel", "sequential"]


@dataclass(frozen=True)
class Step:
    """`inputs={"text": "extract.body"}` fills `text` from field `body` of the result of the step `extract`."""

    tool: str
    arguments: Mapping[str, Any] | str | None = None
    name: str | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    after: Sequence[str] = ()


class BatchProgress(BaseModel):
    total: int
    finished: int
    succeeded: int
    failed: int
    running: int


@dataclass
class Links:
    """What one step waits for, as positions in its batch. `inputs` gives each parameter's step and path."""

    inputs: dict[str, tuple[int, list[str]]]
    must_succeed: set[int]
    must_end: set[int]


def label(steps: Sequence[Step], position: int) -> str:
    return f"Step {steps[position].name or position + 1!r}"


def plan(steps: Sequence[Step], mode: Mode, continue_on_error: bool) -> list[Links]:
    if mode not in ("parallel", "sequential"):
        raise InvalidBatch(f'mode is "parallel" or "sequential", not {mode!r}.')
    if len(steps) > MAX_STEPS:
        raise InvalidBatch(f"A batch has at most {MAX_STEPS:,} steps. For more calls than that, use map.")
    positions: dict[str, int] = {}
    for position, step in enumerate(steps):
        if step.name is not None and positions.setdefault(step.name, position) != position:
            raise InvalidBatch(f"Two steps are named {step.name!r}. Give each its own name.")

    def find(name: str, position: int) -> int:
        if name not in positions:
            known = ", ".join(list(positions)[:20]) or "none"
            raise InvalidBatch(f"{label(steps, position)} needs {name!r}, which is no step's name. Named: {known}.")
        return positions[name]

    def source(reference: str, position: int) -> tuple[int, list[str]]:
        # A step's name may itself hold dots, so the longest name wins.
        parts = reference.split(".")
        size = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in positions), 1)
        return find(".".join(parts[:size]), position), parts[size:]

    links = []
    for position, step in enumerate(steps):
        inputs = {parameter: source(reference, position) for parameter, reference in step.inputs.items()}
        piped = {step_at for step_at, _ in inputs.values()}
        earlier = {find(name, position) for name in ([step.after] if isinstance(step.after, str) else step.after)}
        if mode == "sequential" and position:
            earlier.add(position - 1)
        strict = piped if continue_on_error else piped | earlier
        links.append(Links(inputs, strict, earlier - strict))
    try:
        TopologicalSorter({at: each.must_succeed | each.must_end for at, each in enumerate(links)}).prepare()
    except CycleError as error:
        cycle = " -> ".join(str(steps[at].name or at + 1) for at in error.args[1][:20])
        raise InvalidBatch(f"These steps wait for each other in a cycle: {cycle}.") from None
    return links


def pick(result: Any, path: Sequence[str]) -> Any:
    """The part of a result at a path of field names and list positions. Raises LookupError if there is none."""
    for part in path:
        if isinstance(result, list) and part.isdecimal():
            result = result[int(part)]
        elif isinstance(result, dict):
            result = result[part]
        else:
            raise LookupError(part)
    return result
