"""The steps around a tool's function: from JSON to its arguments, and from what it did to JSON."""

import traceback
from contextlib import suppress
from typing import Any

import msgspec

from callyard.arguments import Checker
from callyard.classify import classify
from callyard.jsontext import too_deep
from callyard.limits import JsonLimits
from callyard.redact import Redactor, scrub, scrub_json
from callyard.refusals import Refused
from callyard.results import Failure, Limit
from callyard.runner.buffers import reuse_buffers
from callyard.runner.variables import missing_variable
from callyard.sandbox.policy import Sandbox
from callyard.sandbox.violations import explain
from callyard.tool import Tool

_MAX_TRACEBACK = 4000
_SURELY_SMALL = 64
# What the heap keeps counts against a tool's memory, so it keeps only room for the copies of a payload that it has met.
_LARGE, _COPIES = 32_768, 4


class Workshop:
    """The tools of one toolbox that share one policy."""

    def __init__(self, tools: dict[str, Tool], sandbox: Sandbox, limits: JsonLimits, secrets: list[str]) -> None:
        self.tools, self.sandbox = tools, sandbox
        self.toolbox = next(iter(tools.values())).toolbox
        self._limits, self._secrets = limits, secrets
        self._checkers: dict[str, Checker] = {}

    def checker(self, name: str) -> Checker:
        if name not in self._checkers:
            self._checkers[name] = Checker(name, self.tools[name].spec.parameters, self._limits)
        return self._checkers[name]

    def keywords(self, tool: Tool, checker: Checker, arguments: bytes) -> dict[str, Any]:
        """The client's catalog may have been another version's, so the arguments are checked again."""
        if len(arguments) > _LARGE:
            reuse_buffers(_COPIES * len(arguments))
        checked = checker.recheck(arguments)
        if checked.arguments is None:
            raise Refused(checked.failure())
        return tool.bind(checked.arguments, checked.text or arguments)

    def result(self, tool: Tool, value: Any) -> str:
        text = tool.dump(value)
        if len(text) > min(_SURELY_SMALL, self._limits.max_depth):
            self._check_size(text)
        return scrub_json(text, self._secrets) if self._secrets else text

    def failure(self, error: BaseException, tool: Tool | None = None, arguments: bytes = b"{}") -> tuple[str, str]:
        """The failure's JSON, for the model, and a traceback, for the operator. Neither holds a secret."""
        if isinstance(error, Refused):
            failure = error.failure
        elif isinstance(error, SystemExit):
            failure = Failure.of("execution", f"The tool exited with status {str(error.code)[:200]}, and no result.")
        elif name := missing_variable(error):
            naming = "" if name in self.toolbox.env else "name it in Toolbox(env=[...]), and "
            advice = f"Its operator must {naming}set it for the worker or in its --env-file."
            failure = Failure.of("execution", f"The tool lacks the environment variable {name}. {advice}")
        else:
            failure = explain(error, self.sandbox) or classify(error, tool.autoretry_for if tool else ())
        secrets = self._secrets + (secret_arguments(tool.spec.parameters, arguments) if tool else [])
        failure = failure.model_copy(update={"message": scrub(failure.message, secrets)})
        return failure.model_dump_json(), self.traceback(error, secrets)

    def traceback(self, error: BaseException, secrets: list[str]) -> str:
        frames = error.__traceback__ and error.__traceback__.tb_next  # the first is ours
        text = scrub("".join(traceback.format_exception(type(error), error, frames, limit=-30)), secrets)
        if len(text) > _MAX_TRACEBACK:
            text = f"{text[: _MAX_TRACEBACK // 2]}\n...\n{text[-_MAX_TRACEBACK // 2 :]}"
        return text.encode(errors="replace").decode()

    def _check_size(self, text: str) -> None:
        most, deepest = self._limits.max_bytes, self._limits.max_depth
        if len(text) > most or (len(text) * 4 > most and not text.isascii() and len(text.encode()) > most):
            message = f"The result is larger than the limit of {most:,} bytes. Ask for less at a time."
            raise Refused(Failure.of("resource_limit", message, limit=Limit(name="max_bytes", value=most)))
        if len(text) > _LARGE:
            reuse_buffers(_COPIES * len(text))
        if too_deep(text, deepest):
            message = f"The result is nested more than {deepest} deep."
            raise Refused(Failure.of("resource_limit", message, limit=Limit(name="max_depth", value=deepest)))


def secret_arguments(schema: dict[str, Any], arguments: bytes) -> list[str]:
    with suppress(msgspec.DecodeError, MemoryError):
        return Redactor(schema).secrets(msgspec.json.decode(arguments))
    return []
