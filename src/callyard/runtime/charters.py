"""From the toolboxes named on the command line to the warm parents that will serve them."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Sequence

from callyard.errors import SetupError
from callyard.runner.survey import Survey
from callyard.runtime.parents import Charter
from callyard.sandbox.policy import Level, Sandbox
from callyard.specs import ToolSpec


async def draw_up(
    targets: Sequence[str], path: Sequence[str], level: Level | None, queues: Sequence[str]
) -> list[Charter]:
    """`level` overrides each tool's own, and `queues`, if any, chooses the tools."""
    surveys = await asyncio.gather(*(_survey(target, path) for target in targets))
    charters, homes, all_queues = [], dict[str, str](), set()
    for target, survey in zip(targets, surveys, strict=True):
        import_env = sorted({name for shelf in survey.shelves for name in shelf.env})
        if ours := {"CALLYARD_URL", "CALLYARD_WEBHOOK_SECRET"}.intersection(import_env):
            raise SetupError(f"{target} asks for {min(ours)}, which tools may never see. Take it out of env=[...].")
        for shelf in survey.shelves:
            by_policy: defaultdict[Sandbox, list[ToolSpec]] = defaultdict(list)
            for spec in shelf.tools:
                if spec.name in homes:
                    raise SetupError(f"{homes[spec.name]} and {target} both have {spec.name}. Give one a namespace.")
                homes[spec.name] = target
                all_queues.add(spec.options.queue)
                spec.options.sandbox = _at_level(spec.options.sandbox, level)
                if not queues or spec.options.queue in queues:
                    by_policy[spec.options.sandbox].append(spec)
            charters += [
                Charter(target, path, survey.code, import_env, shelf.env, sandbox, tools)
                for sandbox, tools in by_policy.items()
            ]
    if unknown := set(queues) - all_queues:
        raise SetupError(f"No tool uses the queue {min(unknown)!r}. The queues are: {', '.join(sorted(all_queues))}.")
    return charters


def _at_level(sandbox: Sandbox, level: Level | None) -> Sandbox:
    if level is None or (level == "standard" and sandbox.level == "strict"):
        return sandbox
    return sandbox.model_copy(update={"level": level})


async def _survey(target: str, path: Sequence[str]) -> Survey:
    command = [sys.executable, "-P", "-m", "callyard.runner.survey", target, *path]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
    )
    try:
        answer, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if not answer:
        raise SetupError(f"The process that imports {target} died with status {process.returncode}.")
    survey = Survey.model_validate_json(answer)
    if survey.error:
        raise SetupError(survey.error)
    return survey
