"""Running a file of steps as one batch."""

from collections.abc import Generator
from contextlib import suppress
from itertools import takewhile

from callyard.client.plain import Batch, Client
from callyard.errors import CallyardError, UnknownCall
from callyard.files.formats import Burst
from callyard.files.resuming import Checkpoint
from callyard.files.steps import Steps
from callyard.files.tally import Tally

_LOOK_SECONDS = 0.5


def batch_for(client: Client, steps: Steps, checkpoint: Checkpoint | None) -> Batch:
    """The batch of the run that is being resumed, or else a new one."""
    if checkpoint and checkpoint.identity.batch:
        try:
            return client.get_batch(checkpoint.identity.batch)
        except UnknownCall:
            raise checkpoint.refusal("the server no longer has its steps") from None
    return client.batch(steps.steps, steps.mode, steps.continue_on_error)


def step_bursts(batch: Batch, steps: Steps, tally: Tally) -> Generator[Burst, None, None]:
    """Results in step order, each once it and those before it are final."""
    done = tally.earlier
    try:
        while done < len(steps.steps):
            final = list(takewhile(lambda result: result.final, batch.wait(_LOOK_SECONDS)[done:]))
            for index, result in enumerate(final, done):
                result.index = index
            yield list(zip(steps.lines[done:], final, strict=False))
            done += len(final)
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        if not tally.resumable:
            with suppress(CallyardError):
                batch.cancel()
        raise
