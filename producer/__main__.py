"""Send some calls to the workers at CALLYARD_URL, and show their results: `python -m producer`."""

import argparse
import sys
import time
from typing import Any

from callyard import CallyardError, Client
from producer.display import show

CALLS: list[tuple[str, dict[str, Any]]] = [
    ("calculate", {"expression": "2 * (3 + 4) ** 2"}),
    ("lookup_order", {"order_id": "A-1001"}),
    ("convert", {"amount": 249.5, "source": "USD", "target": "EUR"}),
    ("read_file", {"path": "returns.md"}),
]


def wait_for_tools(client: Client, patience: float) -> None:
    """Calls are checked against what workers have published, so on a new Redis a worker must come first."""
    deadline = time.monotonic() + patience
    while missing := {tool for tool, _ in CALLS} - {spec.name for spec in client.tools()}:
        if time.monotonic() > deadline:
            raise CallyardError(
                f"No worker serves {', '.join(sorted(missing))}. Start one with `callyard worker workers.tools:tools`."
            )
        time.sleep(0.2)


def send(client: Client, patience: float) -> bool:
    """Submit every call before waiting for any, so that they run side by side. True if all succeed."""
    ids = [client.submit(tool, arguments, expires=patience).id for tool, arguments in CALLS]
    results = [client.wait(id) for id in ids]
    for (_, arguments), result in zip(CALLS, results, strict=True):
        show(arguments, result)
    return all(result.ok for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m producer", description=__doc__)
    parser.add_argument("--every", type=float, metavar="SECONDS", help="send them again until stopped")
    parser.add_argument(
        "--patience", type=float, default=60, metavar="SECONDS", help="how long to wait for a worker (60)"
    )
    options = parser.parse_args()
    if not all(0 < seconds <= 86_400 for seconds in (options.every, options.patience) if seconds is not None):
        parser.error("SECONDS must be above 0, and at most a day")
    try:
        with Client(caller="producer") as client:
            wait_for_tools(client, options.patience)
            succeeded = send(client, options.patience)
            while options.every:
                time.sleep(options.every)
                send(client, options.patience)
    except CallyardError as error:
        print(f"producer: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
