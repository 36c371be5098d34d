"""What a model reads for a result."""

from typing import Any

from pydantic_core import to_json

from callyard.results import Result

_IMAGE_FIELDS = {"type", "media_type", "data"}


def images(result: Result) -> list[dict[str, str]]:
    """The pictures that the tool returned, alone or in a list, each as `Image.as_json` gives it."""
    return [part for part in _parts(result.result) if _is_image(part)]


def model_text(result: Result, max_chars: int) -> str:
    """Text as it is, any other value as JSON, or the error. A short note stands for each picture."""
    text = _whole_text(result)
    if len(text) <= max_chars:
        return text
    mark = f"\n[Cut: the whole result has {len(text):,} characters. Its call id is {result.id}.]"
    return text[: max(0, max_chars - len(mark))] + mark


def _whole_text(result: Result) -> str:
    if result.error:
        return f"Error ({result.error.type}): {result.error.message}"
    if not result.final:
        return f"Call {result.id} has not finished. Its status is {result.status}."
    parts = _parts(result.result) if images(result) else [result.result]
    return "\n".join(map(_part_text, parts))


def _part_text(part: Any) -> str:
    if _is_image(part):
        return f"[Image: {part['media_type']}]"
    return part if isinstance(part, str) else to_json(part).decode()


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_image(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and part.get("type") == "image"
        and part.keys() == _IMAGE_FIELDS
        and all(isinstance(value, str) for value in part.values())
    )
