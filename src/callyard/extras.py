"""Imports of packages that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from callyard.errors import SetupError


class MissingExtra(SetupError, ImportError):
    """A package of an extra is absent, or is a version that lacks what callyard uses."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f"This needs the `{extra}` extra: pip install 'callyard[{extra}]' ({error})"
        raise MissingExtra(message, name=error.name) from None
