"""A warm parent: it confines itself, imports a toolbox once, and forks runners until the worker goes."""

import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress

from callyard.errors import SetupError
from callyard.redact import scrub, secret_values
from callyard.runner import wire
from callyard.runner.execution import Workshop
from callyard.runner.loading import describe_import_error, load_toolbox
from callyard.runner.output import mark_output, show_logging
from callyard.runner.runner import Runner
from callyard.sandbox.confine import confine_parent, confine_runner
from callyard.sandbox.policy import Sandbox
from callyard.sandbox.violations import advice, explain

_TOOLS_BUILT_AHEAD = 100


def prepare(setup: wire.Setup, sandbox: Sandbox, secrets: list[str]) -> Workshop:
    sys.path += [entry for entry in setup.path if entry not in sys.path]
    confine_parent(setup.grants)
    mark_output()
    toolbox, module = load_toolbox(setup.target)
    show_logging(module.__name__)
    for name in setup.hidden_env:
        os.environ.pop(name, None)
    if missing := [name for name in setup.tools if name not in toolbox.tools]:
        raise SetupError(
            f"{setup.target} has no tool {missing[0]} under its sandbox. If a variable decides which tools there "
            "are, name it in Toolbox(env=[...])."
        )
    workshop = Workshop({name: toolbox.tools[name] for name in setup.tools}, sandbox, setup.limits, secrets)
    for name in setup.tools[:_TOOLS_BUILT_AHEAD]:
        workshop.checker(name)
    gc.freeze()  # or a runner's first collection would copy every page
    return workshop


def why_not(target: str, error: BaseException, sandbox: Sandbox) -> str:
    """The toolbox did import outside its sandbox, so the policy is the likely cause."""
    message = describe_import_error(target, error)
    if isinstance(error, SetupError):
        return message
    if isinstance(error, PermissionError) and os.path.basename(str(error.filename)).startswith(".env"):
        return (
            f"{message} Tools cannot read .env: give the worker --env-file, name the variables in "
            "Toolbox(env=[...]), and drop load_dotenv(), or set env_file=None in your settings class."
        )
    if failure := explain(error, sandbox):
        return f"{message} {advice(failure)} Every tool's policy must allow the import: set it on the Toolbox."
    return f"{message} A toolbox sees only the variables that Toolbox(env=[...]) names, and what its Sandbox grants."


def fork_runner(
    channel: socket.socket, setup: wire.Setup, workshop: Workshop, order: wire.Fork, ends: list[int]
) -> int:
    pid = os.fork()
    if pid:
        with suppress(OSError):
            os.setpgid(pid, pid)  # both do it, so that the group exists before either goes on
        return pid
    try:
        channel.close()
        os.setpgid(0, 0)
        os.dup2(ends[1], 1)
        os.dup2(ends[1], 2)
        os.close(ends[1])
        os.set_inheritable(ends[0], False)
        os.set_inheritable(ends[2], False)
        confine_runner(setup.grants, order.cell)
        Runner(socket.socket(fileno=ends[0]), ends[2], workshop).run()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def serve(channel: socket.socket, setup: wire.Setup, workshop: Workshop) -> None:
    runners: set[int] = set()
    try:
        while True:
            order, ends = wire.receive_one(channel, wire.Fork | wire.Reap)
            if isinstance(order, wire.Reap):
                answer = os.waitstatus_to_exitcode(os.waitpid(order.pid, 0)[1])
                runners.discard(order.pid)
            else:
                try:
                    runners.add(answer := fork_runner(channel, setup, workshop, order, ends))
                except OSError:
                    answer = 0
                for end in ends:
                    os.close(end)
            channel.sendall(wire.frame(answer))
    except (EOFError, ConnectionError):
        pass
    finally:
        for pid in runners:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def main(descriptor: str) -> None:
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    setup, _ = wire.receive_one(channel, wire.Setup)
    sandbox, secrets = Sandbox.model_validate_json(setup.sandbox), secret_values(os.environ)
    try:
        workshop = prepare(setup, sandbox, secrets)
    except BaseException as error:
        channel.sendall(wire.frame(scrub(why_not(setup.target, error, sandbox), secrets)))
    else:
        channel.sendall(wire.frame(0))
        serve(channel, setup, workshop)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
