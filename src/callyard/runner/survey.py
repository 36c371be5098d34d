"""A throwaway process that imports a toolbox, so that the worker never has to, and describes it."""

import os
import sys
from pathlib import Path

from pydantic import BaseModel

from callyard.runner.loading import describe_import_error, load_toolbox
from callyard.runner.variables import missing_variable
from callyard.specs import ToolSpec


class Shelf(BaseModel):
    """The tools that one toolbox defines itself. An included toolbox is a shelf of its own."""

    env: list[str]
    tools: list[ToolSpec]


class Survey(BaseModel):
    shelves: list[Shelf] = []
    code: list[Path] = []
    error: str | None = None


def survey(target: str) -> Survey:
    toolbox, module = load_toolbox(target)
    shelves: dict[int, Shelf] = {}
    for tool in toolbox.tools.values():
        shelves.setdefault(id(tool.toolbox), Shelf(env=list(tool.toolbox.env), tools=[])).tools.append(tool.spec)
    if not shelves:
        return Survey(error=f"{target} has no tools. Decorate a function with `@tools.tool`.")
    folders = tuple(os.path.abspath(entry) for entry in sys.path)
    files = (vars(each).get("__file__") for each in list(sys.modules.values()) if hasattr(each, "__dict__"))
    strays = [file for file in files if isinstance(file, str) and not file.startswith(folders)]
    code = [*folders, *strays, *filter(None, [module.__file__])]
    return Survey(shelves=list(shelves.values()), code=[Path(each) for each in code])


def _advice(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return " Install it where the worker runs."
    if missing_variable(error):
        return " Set that variable for the worker or in its --env-file, and name it in Toolbox(env=[...])."
    return ""


def main(target: str, *path: str) -> None:
    sys.path += [entry for entry in path if entry not in sys.path]
    with open(os.dup(1), "w", encoding="utf-8") as answer:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the warm parent will print it all again
        try:
            found = survey(target)
        except BaseException as error:
            found = Survey(error=describe_import_error(target, error) + _advice(error))
        answer.write(found.model_dump_json())
    os._exit(0)  # whatever threads the toolbox started


if __name__ == "__main__":
    main(*sys.argv[1:])
