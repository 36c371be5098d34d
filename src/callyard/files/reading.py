"""Choosing the reader for an input."""

from collections.abc import Callable, Iterator
from itertools import chain

from callyard.files.columns import Dialect
from callyard.files.jsonrows import json_rows, json_texts
from callyard.files.jsonvalues import CutOff
from callyard.files.rows import FileError, Row
from callyard.files.source import Source
from callyard.files.steps import Steps, holds_steps, read_steps
from callyard.files.tables import table_rows
from callyard.limits import JsonLimits
from callyard.specs import ToolSpec

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read(
    source: Source, spec: ToolSpec | None, dialect: Dialect, limits: JsonLimits, note: Callable[[str], None]
) -> Iterator[Row] | Steps:
    """What is wrong with the input as a whole is raised now. Rows are read only as they are asked for."""
    if not source.first:
        return iter(())
    if _is_table(source, spec, dialect):
        return table_rows(source, spec, dialect, limits, note)
    if source.suffix == ".json" and not source.first.lstrip().startswith(("{", "[")):
        raise FileError(
            f"{source.name}, line {source.first_line}: JSON starts with [ or {{. Remove what comes before that."
        )
    texts = json_texts(source, limits)
    if spec:
        return json_rows(source, texts, spec.name, limits)
    try:
        first = next(texts, None)
        if first and holds_steps(first[1]):
            if second := next(texts, None):
                raise FileError(f"{source.name}, line {second[0]}: Nothing may follow the object of steps.")
            return read_steps(source, *first, limits)
    except CutOff as error:
        raise FileError(f"{source.name}, line {error.line}: The JSON that starts here is not closed.") from None
    return json_rows(source, chain([first] if first else [], texts), "", limits)


def _is_table(source: Source, spec: ToolSpec | None, dialect: Dialect) -> bool:
    if source.suffix in _JSON_SUFFIXES:
        return False
    if source.suffix in _TABLE_SUFFIXES or dialect.delimiter:
        return True
    first = source.first.lstrip()
    return not first.startswith(("{", "[")) and (spec is not None or "tool" in first.lower())
