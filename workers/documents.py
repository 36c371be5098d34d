"""Reading the shop's documents. The tool can read one folder and nothing else."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from callyard import Sandbox, Toolbox, ToolError

FOLDER = Path(os.environ.get("DOCUMENTS_DIR") or Path(__file__).parent / "data" / "documents").resolve()
MAX_BYTES = 100_000
_MAX_LISTED = 50

tools = Toolbox(env=["DOCUMENTS_DIR"], soft_time_limit=5, sandbox=Sandbox(read_paths=[FOLDER]))


@tools.tool
def read_file(path: Annotated[str, Field(max_length=255, pattern=r"^[^\x00]*$")]) -> str:
    """Return the text of one of the shop's documents.

    Args:
        path: Its path within the documents folder, such as "returns.md" or "shipping.md".
    """
    file = Path(os.path.realpath(FOLDER / path))
    # The sandbox still lets a tool read source code, and it may be off.
    if not file.is_relative_to(FOLDER):
        raise ToolError(f"{path!r} is outside the documents folder.", type="security")
    if not os.path.isfile(file):
        raise ToolError(f"There is no document {path!r}. The documents are: {', '.join(_names())}.")
    if file.stat().st_size > MAX_BYTES:
        raise ToolError(f"{path!r} is longer than {MAX_BYTES:,} bytes.", type="resource_limit")
    try:
        return file.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise ToolError(f"{path!r} is not UTF-8 text.") from None


def _names() -> list[str]:
    return sorted(str(file.relative_to(FOLDER)) for file in FOLDER.rglob("*") if file.is_file())[:_MAX_LISTED]
