"""A pytest fixture for testing your own tools on a real worker."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from callyard.approvals import Approver
    from callyard.client.plain import Client
    from callyard.embedded import StrPath
    from callyard.sandbox.policy import Level


def client_fixture(
    *toolboxes: "StrPath",
    env: Mapping[str, str] | None = None,
    env_file: "StrPath" = os.devnull,
    sandbox: "Level | None" = None,
    approver: "Approver | None" = None,
) -> Any:
    """A fixture that gives a `Client`. Enable it in conftest.py with `client = client_fixture("shop:tools")`.

    One server and one worker start on first use, and serve the whole run. `env` is added to the worker's
    environment. No `.env` is read unless `env_file` names it, so that tests do not pick up real keys.
    """
    tests = itertools.count(1)

    @functools.cache
    def start(config: pytest.Config) -> str:
        from callyard.embedded import server, worker

        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
            for name, value in (env or {}).items():
                patch.setenv(name, value)
            url = stack.enter_context(server())
            stack.enter_context(worker(url, toolboxes, sandbox=sandbox, env_file=env_file))
            config.add_cleanup(stack.pop_all().close)
        return url

    @pytest.fixture
    def client(pytestconfig: pytest.Config) -> Iterator["Client"]:
        from callyard.client.plain import Client

        # Keys belong to a caller, so a caller for each test keeps them apart.
        with Client(start(pytestconfig), caller=f"test-{next(tests)}", approver=approver) as client:
            yield client
            for approval in client.approvals():
                client.cancel(approval.id)
            for permission in client.permissions():
                client.revoke(permission.tool, permission.caller)

    return client
