"""The command that runs a file of calls."""

import codecs
import sys
from contextlib import ExitStack
from typing import Any

import click

from callyard.cli.connecting import caller_option, connect, server_options


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding. Try utf-8, cp1252 or utf-16.") from None


def _delimiter(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given in ("tab", "\\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n '):
        raise click.BadParameter("Give one character, or `tab`.")
    return given


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--tool", metavar="NAME", help="Each row is the arguments of this tool.")
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    default="-",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False),
    help="Write the results here: .csv, .tsv, or else JSON Lines.",
)
@click.option("--resume", is_flag=True, help="Go on with the run that was writing OUT.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
@caller_option("Whose calls they are.")
@click.option(
    "--window",
    metavar="ROWS",
    type=click.IntRange(min=1),
    default=4096,
    help="The most rows under way at once. Default: 4096.",
)
@click.option("--encoding", default="utf-8", callback=_encoding, help="Of the input. Default: utf-8.")
@click.option("--delimiter", callback=_delimiter, help="Between a table's cells. Default: as in its header.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in a table's numbers.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="The order in a table's dates.")
@click.option("--skip-column", metavar="NAME", multiple=True, help="Leave this column out. Repeatable.")
@server_options
def run(file: str, **options: Any) -> None:
    """Run a file of calls: JSON Lines, a JSON array, CSV, TSV or steps. FILE may be - for standard input.

    A line of JSON is {"tool": ..., "arguments": ...} or a provider's tool call. A bad row gets an error result,
    and the rest run.
    """
    from callyard.cli.run_display import Display
    from callyard.files.columns import Dialect
    from callyard.files.job import Job, Request
    from callyard.files.rows import FileError

    if options["resume"] and options["overwrite"]:
        raise click.UsageError("Give --resume or --overwrite, not both.")
    server = {name: options.pop(name) for name in ("url", "local", "sandbox", "env_file")}
    dialect = Dialect(*(options.pop(name) for name in ("delimiter", "decimal", "dates", "skip_column")))
    request = Request(file, dialect=dialect, **options)
    display = Display(reads_stdin=file == "-")
    try:
        with ExitStack() as stack:
            job = Job(request, stack, display.note)
            # Nobody else can reach a private server, so this terminal is where its calls are approved.
            approver = display.approver if server["local"] else None
            client = stack.enter_context(connect(**server, data=job.data, approver=approver))
            with display.watching(job):
                job.run(client, display.show if request.output == "-" and sys.stdout.isatty() else None)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        raise FileError(f"{error.filename or request.output}: {error.strerror or error}.") from None
    sys.exit(1 if job.tally.failed else 0)
