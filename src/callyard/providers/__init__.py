"""The model providers' wire formats: tool definitions, calls, and result items. There is no I/O here."""

from callyard.providers.calls import Format, ToolCall, read_calls
from callyard.providers.names import alias, aliased, aliases
from callyard.providers.text import images, model_text
from callyard.providers.writing import definitions, parameters, pictures_for, result_item

__all__ = [
    "Format",
    "ToolCall",
    "alias",
    "aliased",
    "aliases",
    "definitions",
    "images",
    "model_text",
    "parameters",
    "pictures_for",
    "read_calls",
    "result_item",
]
