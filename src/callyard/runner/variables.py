"""Recognising that a toolbox's code did not find an environment variable."""

import os
import traceback


def missing_variable(error: BaseException) -> str | None:
    """The name that `os.environ[name]` did not find, if that is what raised."""
    if not (isinstance(error, KeyError) and error.__traceback__):
        return None
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return ascii(error.args[0])[1:-1][:100] if frame.f_locals.get("self") is os.environ else None
