"""Finds secrets among arguments and environment variables, and keeps them out of text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from callyard.schemas import Document, Node

MASK = "***"
_SHORTEST_SECRET = 6  # Shorter values, such as "true" or "1", turn up in text by chance.
_DEEPEST = 100

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"(?:password|passwd|passphrase|secret|credential)s?(?:_|$)"
    r"|(?:api|access|private|secret|signing|encryption)_?keys?(?:_|$)"
    r"|(?:^|_)(?:authorization|auth|bearer|cookies?|jwt)(?:_header)?$"
    r"|token$"
)
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:key|token|pass)(?:_|$)|_pwd$")
_ABOUT_A_SECRET = re.compile(
    r"_(?:count|dir|file|id|length|limit|name|path|type|url)$|(?:page|next|continuation|max|stop)_token$"
)
_EMBEDDED_SECRET = re.compile(
    r"://[^/:\s]*:([^/\s]+)@"
    r"|(?:^|[\s;?&])\w*(?:password|pwd|secret|token|key)\s*=\s*(?:'([^']+)'|([^\s;&]+))",
    re.IGNORECASE,
)
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def is_secret_name(name: str) -> bool:
    """Whether a parameter's name says that it holds a secret: `apiKey` does, `max_tokens` does not."""
    return _is_secret_name(name[-100:])


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = _words(name)
    return bool(_SECRET.search(words)) and not _ABOUT_A_SECRET.search(words)


class Redactor:
    """Knows which of one tool's arguments are secret, by their schema or their name."""

    def __init__(self, schema: dict[str, Any]) -> None:
        # Most schemas mark nothing as secret, and then the names alone decide.
        marked = any(mark in json.dumps(schema) for mark in ('"password"', '"writeOnly"'))
        self._roots = [Document(schema).root] if marked else []

    def arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A copy with a mask for each secret."""
        masked: dict[str, Any] = _mask(arguments, self._roots, [], 0)
        return masked

    def secrets(self, arguments: dict[str, Any]) -> list[str]:
        """The values that `arguments` masks, as text."""
        hidden: list[Any] = []
        _mask(arguments, self._roots, hidden, 0)
        return list(dict.fromkeys(_texts(hidden, 0)))


def _mask(value: Any, nodes: list[Node], hidden: list[Any], depth: int) -> Any:
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > _DEEPEST:
        return MASK
    masked = {}
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        below = list({child for node in nodes for each in node.possible for child in each.children(step)})
        if (isinstance(step, str) and is_secret_name(step)) or any(node.secret for node in below):
            hidden.append(item)
            masked[step] = MASK
        else:
            masked[step] = _mask(item, below, hidden, depth + 1)
    return masked if isinstance(value, dict) else list(masked.values())


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list | tuple) and depth <= _DEEPEST:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, depth + 1)
    elif isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
        yield str(value)
        scheme, _, credential = str(value).partition(" ")
        if credential and scheme.lower() in ("bearer", "basic", "token"):
            yield credential


def secret_values(env: Mapping[str, str]) -> list[str]:
    """The values of variables whose names look secret, and the passwords within URLs and DSNs."""
    found = []
    for name, value in env.items():
        words = _words(name)
        if is_secret_name(name) or (_SECRET_VARIABLE.search(words) and not _ABOUT_A_SECRET.search(words)):
            found += [value, value.strip()]
        for groups in _EMBEDDED_SECRET.findall(value):
            found += ["".join(groups), unquote("".join(groups))]
    return [value for value in dict.fromkeys(found) if value]


def _json_escaped(text: str) -> set[str]:
    escaped = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    return escaped | {each.replace("/", "\\/") for each in escaped}


@lru_cache(maxsize=64)
def _spellings(secrets: tuple[str, ...]) -> tuple[str, ...]:
    """Longest first, so that a secret which contains another is masked whole."""
    spellings = set()
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            data = secret.encode(errors="replace")
            spellings |= {secret, repr(secret)[1:-1], repr(data)[2:-1], secret.replace("'", "\\'")}
            spellings |= {quote(data), quote(data, safe=""), quote_plus(data), secret.replace(" ", "%20")}
            spellings |= _json_escaped(secret)
    return tuple(sorted(spellings, key=len, reverse=True))


@lru_cache(maxsize=64)
def _spellings_in_json(secrets: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({escaped for spelling in _spellings(secrets) for escaped in _json_escaped(spelling)})


def scrub(text: str, secrets: Sequence[str]) -> str:
    """The text with a mask for each secret, however a URL, a repr or JSON spells it."""
    for spelling in _spellings(tuple(secrets)):
        text = text.replace(spelling, MASK)
    return text


def scrub_json(text: str, secrets: Sequence[str]) -> str:
    """Like `scrub`, for JSON text, which stays valid."""
    if not secrets:
        return text
    hits = [spelling for spelling in _spellings_in_json(tuple(secrets)) if spelling in text]

    def scrub_scalar(match: re.Match[str]) -> str:
        token = match[0]
        if not any(hit in token for hit in hits):
            return token
        return json.dumps(scrub(json.loads(token) if token[0] == '"' else token, secrets))

    return _JSON_SCALAR.sub(scrub_scalar, text) if hits else text
