"""`callyard run` on large files: python -m benchmarks.files URL ROWS, with a worker of `benchmarks.toolbox`."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis

MB = 10**6
SAMPLE_SECONDS = 0.1
# The heading, the text of a row, and the options that the format needs.
FORMATS = {
    "jsonl": ("", '{"tool": "increment", "arguments": {"n": %d}}\n', []),
    "csv": ("n\n", "%d\n", ["--tool", "increment"]),
}


def measure(url: str, rows: int) -> dict[str, float]:
    """For each format: rows a second, start-up included, and the peak memory of the command and of Redis."""
    figures = {}
    with tempfile.TemporaryDirectory() as folder, redis.Redis.from_url(url) as server:
        for name, (heading, row, options) in FORMATS.items():
            source, output = Path(folder, f"in.{name}"), Path(folder, f"{name}-results.jsonl")
            with source.open("w") as file:
                file.write(heading)
                file.writelines(row % n for n in range(rows))
            seconds, producer, stored = _watch([str(source), "-o", str(output), "--url", url, *options], server)
            _check(output, rows)
            figures[f"{name}_rows_per_second"] = rows / seconds
            figures[f"{name}_producer_peak_mb"] = producer / MB
            figures[f"{name}_redis_peak_mb"] = stored / MB
    return figures


def _watch(arguments: list[str], server: redis.Redis) -> tuple[float, int, int]:
    producer = stored = 0
    started = time.perf_counter()
    command = [sys.executable, "-m", "callyard", "run", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        watched, said = psutil.Process(process.pid), None
        while said is None:
            with suppress(psutil.NoSuchProcess):
                producer = max(producer, watched.memory_info().rss)
            stored = max(stored, server.info("memory")["used_memory"])
            with suppress(subprocess.TimeoutExpired):
                said = process.communicate(timeout=SAMPLE_SECONDS)[1]
    if process.returncode:
        raise RuntimeError(f"callyard run ended with status {process.returncode}: {said}")
    return time.perf_counter() - started, producer, stored


def _check(output: Path, rows: int) -> None:
    with output.open() as file:
        for n, result in zip(range(rows), map(json.loads, file), strict=True):
            if (result["index"], result["result"]) != (n, n + 1):
                raise RuntimeError(f"Row {n} has the wrong result: {result}")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2])), indent=2))
