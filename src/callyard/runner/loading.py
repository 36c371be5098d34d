"""Finding the toolbox that `module:attribute` or a file's path names."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from callyard.errors import SetupError
from callyard.toolbox import Toolbox

_FORMS = "Name a toolbox as module:attribute or by its file's path, from the folder that holds it."


def load_toolbox(target: str) -> tuple[Toolbox, ModuleType]:
    """Raises SetupError for a wrong name, and lets through whatever the module itself raises."""
    place, _, attribute = target.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    module = _import_file(Path(place)) if place.endswith(".py") or os.sep in place else _import_module(place)
    found = {name: value for name, value in vars(module).items() if isinstance(value, Toolbox)}
    if not attribute and found and ("tools" in found or len(found) == 1):
        return found.get("tools") or next(iter(found.values())), module
    if attribute in found:
        return found[attribute], module
    if not found:
        raise SetupError(f"{place} has no toolbox. Add `tools = Toolbox()`, and decorate with `@tools.tool`.")
    names = " or ".join(f"{place}:{name}" for name in found)
    problem = f"has no toolbox named {attribute!r}" if attribute else "has several toolboxes"
    raise SetupError(f"{place} {problem}. Use {names}.")


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise SetupError(f"{name!r} is not a module's name. {_FORMS}")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise SetupError(f"There is no module {name!r} in {os.getcwd()} or on sys.path. {_FORMS}") from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SetupError(f"There is no file {str(path)!r}. {_FORMS}")
    path = path.absolute()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    if root != path.parent:
        return importlib.import_module(".".join(parts))
    name = path.stem if path.stem not in sys.modules else f"_toolbox_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise SetupError(f"{path.name} is not a Python file. {_FORMS}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def describe_import_error(target: str, error: BaseException) -> str:
    """One line: what was raised, and at which line of the user's own code."""
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", ours, sys.base_prefix)) and "site-packages" not in frame.filename
    ]
    place = f" ({os.path.relpath(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    if isinstance(error, SetupError):
        return f"{error}{place}"
    return f"{target} failed to import{place}: {type(error).__name__}: {' '.join(str(error).split())[:500]}."
