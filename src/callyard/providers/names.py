"""Names that every provider takes.

An alias follows from its tool's name alone, so it means the same tool however the catalog changes.
"""

import hashlib
import re
from collections.abc import Iterable

from callyard.results import Result

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_HASH_MARK = "--"


def alias(name: str) -> str:
    """`shop.find` becomes `shop__find`. A name that could not be read back from that ends in a hash."""
    plain = name.replace(".", "__")
    if _LEGAL.fullmatch(plain) and _HASH_MARK not in plain and unalias(plain) == name:
        return plain
    stem = re.sub(r"[^\w-]|^(?=[\d-])", "_", name, flags=re.ASCII)[:54]
    return f"{stem}{_HASH_MARK}{hashlib.blake2b(name.encode(), digest_size=4).hexdigest()}"


def aliases(names: Iterable[str]) -> dict[str, str]:
    return {name: alias(name) for name in names}


def unalias(name: str) -> str:
    """The tool that a model means by this name. An alias with a hash is left for the catalog to look up."""
    return name.replace("__", ".") if _LEGAL.fullmatch(name) and _HASH_MARK not in name else name


def aliased(result: Result, name: str | None = None) -> Result:
    """The result, with an error that names the tool as the model knows it. A tool's own words are kept."""
    error = result.error
    if error is None or not result.tool or error.type in ("execution", "not_found"):
        return result
    mention = rf"(?<![\w.]){re.escape(result.tool)}(?!\w)"
    message = re.sub(mention, name or alias(result.tool), error.message, count=1)
    return result.model_copy(update={"error": error.model_copy(update={"message": message})})
