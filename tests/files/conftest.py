import os
import subprocess
import sys

import pytest

from callyard.arguments import Checker
from callyard.files import reading
from callyard.files.columns import Dialect
from callyard.files.source import Source
from callyard.files.steps import Steps
from callyard.limits import JsonLimits
from callyard.refusals import Refused
from tests.files.toolbox import tools
from tests.rig import ROOT

BOOK = tools.tools["book"].spec


@pytest.fixture
def read(tmp_path):
    """For each row of a file, its line and what `book` would get, or the message of its refusal."""
    checker = Checker("book", BOOK.parameters, JsonLimits())

    def outcome(arguments):
        if isinstance(arguments, Refused):
            return arguments.failure.message
        checked = checker.check(arguments)
        return checked.arguments if checked.valid else checked.failure().message

    def read(content, name="in.csv", spec=BOOK, encoding="utf-8", **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = Source(str(path), encoding)
        try:
            rows = reading.read(source, spec, Dialect(**dialect), JsonLimits(), print)
            if isinstance(rows, Steps):
                return rows
            return [(line, outcome(arguments)) for line, _, arguments in rows]
        finally:
            source.close()

    return read


@pytest.fixture
def start():
    """Start `callyard run`, and end it after the test if it still runs."""
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", "callyard", "run", *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TERM": "xterm"}, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
