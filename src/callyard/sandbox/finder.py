"""Imports from folders that may not be listed.

Python lists a folder to import from it. Landlock can only allow that for everything beneath the folder
too, which for a project means `.git`, and may mean the whole home folder.
"""

import os
import sys
from importlib.machinery import BYTECODE_SUFFIXES, EXTENSION_SUFFIXES, SOURCE_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType

_SUFFIXES = (*EXTENSION_SUFFIXES, *SOURCE_SUFFIXES, *BYTECODE_SUFFIXES)


class UnlistedFolder:
    """Finds a module by trying each name that it could have, in Python's usual order."""

    def __init__(self, folder: str) -> None:
        if not os.path.isdir(folder) or _can_list(folder):
            raise ImportError("the usual finders serve this path", path=folder)
        self._folder = os.path.abspath(folder)

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        base = os.path.join(self._folder, fullname.rpartition(".")[2])
        is_folder = os.path.isdir(base)
        for stem in (os.path.join(base, "__init__"), base) if is_folder else (base,):
            for suffix in _SUFFIXES:
                if os.path.isfile(stem + suffix):
                    return spec_from_file_location(fullname, stem + suffix)
        if not is_folder:
            return None
        namespace = ModuleSpec(fullname, None)
        namespace.submodule_search_locations = [base]
        return namespace


def install() -> None:
    sys.path_hooks.insert(0, UnlistedFolder)
    sys.path_importer_cache.clear()


def _can_list(folder: str) -> bool:
    try:
        os.close(os.open(folder, os.O_RDONLY))
    except PermissionError:
        return False
    return True
