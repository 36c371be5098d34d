"""The tools that callyard's worker serves. They stand apart from the client, which runners never load."""

from benchmarks import work
from callyard import Toolbox

tools = Toolbox()


@tools.tool
def increment(n: int) -> int:
    """Return the next number."""
    return work.increment(n)


@tools.tool
async def wait(n: int) -> int:
    """Return the next number after waiting, as for a remote service."""
    return await work.wait(n)


@tools.tool(max_runners=work.BLOCKING_SLOTS)
def block(n: int, seconds: float) -> int:
    """Return the next number after blocking."""
    return work.block(n, seconds)


@tools.tool
def burn(n: int) -> int:
    """Return the next number after computing."""
    return work.burn(n)


@tools.tool
def echo(text: str) -> str:
    """Return the text."""
    return work.echo(text)
