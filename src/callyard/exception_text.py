"""An exception in words that a model may see: short, with no traceback, server path or credential."""

import re

from callyard.redact import MASK, is_secret_name
from callyard.refusals import well_formed

_LONGEST = 1000
_TRACEBACK = re.compile(r'Traceback \(most recent call last\):\n?|^ *File ".*", line \d+.*\n?(?: {4}.*\n?)*', re.M)
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]*@|(?<=://)[^\s/:]*:(?!\d+/)[^\s@]*@")
_QUERY = re.compile(r"""(://[^\s?#'"]*)[?#][^\s'"]+|\?[\w.%\[\]-]+=[^\s'"]*""")
_AUTHORIZATION = re.compile(r"\b(Bearer|Basic) (?=[a-z]*[A-Z0-9])[\w.~+/=-]{8,}")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)(=|['"]: ?)(?=('[^']*'|"[^"]*"|[^\s,;&)}]+))""")
_QUOTED_PATH = re.compile(r"""(?<=['"])/[^'"\n]*/(?=[^'"/\n]*['"])""")
_PATH = re.compile(r"(?:(?<![\w/.~<\])])|(?<=file://))~?/(?:[\w.@+~-]+/)+")


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def describe(error: BaseException) -> str:
    """Such as `KeyError: 'price'`."""
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        return "The tool exited instead of returning a result."
    text = _clean(_cut(text_of(error), 4 * _LONGEST))
    name = type(error).__name__
    return well_formed(_cut(f"{name}: {text}" if text else name, _LONGEST))


def _cut(text: str, length: int) -> str:
    """Cuts between words: half of a secret would no longer be recognised and scrubbed."""
    if len(text) <= length:
        return text
    return f"{text[:length].rpartition(' ')[0]} ..."


def _clean(text: str) -> str:
    text = _TRACEBACK.sub("", text)
    text = _QUERY.sub(r"\1", _URL_LOGIN.sub("", text))
    text = _AUTHORIZATION.sub(rf"\1 {MASK}", text)
    for name, sign, value in _ASSIGNMENT.findall(text):
        if is_secret_name(name):
            text = text.replace(f"{name}{sign}{value}", f"{name}{sign}{MASK}")
    return _PATH.sub("", _QUOTED_PATH.sub("", text)).strip()
