"""The interface that the workloads drive, and the contenders behind it."""

import asyncio
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

import uvloop

T = TypeVar("T")
Arguments = dict[str, Any]

SUBJECT = "callyard"
PEERS = ("taskiq", "dramatiq", "docket", "celery")
REFERENCE = "celery-chunks"
CLASSES = {
    SUBJECT: "callyard:Callyard",
    "taskiq": "taskiq:Taskiq",
    "dramatiq": "dramatiq:Dramatiq",
    "docket": "docket:Docket",
    "celery": "celery:Celery",
    REFERENCE: "celery:CeleryChunks",
}

URL_VARIABLE = "BENCHMARK_REDIS_URL"
MAX_CALLERS = 200
# redis-py's default pool is smaller than the number of calls in flight here.
MAX_CONNECTIONS = 4000
# Peers run this many worker processes. callyard sizes itself.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Profile(Enum):
    """A kind of load. A peer may be configured differently for each."""

    LONE = auto()  # one quick call at a time
    FEW = auto()  # several quick calls at a time
    CROWD = auto()  # hundreds of quick calls at a time
    WAITING = auto()
    BLOCKING = auto()
    CPU = auto()


@dataclass
class Workers:
    """How to start a contender's workers. Workloads with equal `Workers` share one start."""

    module: str
    arguments: str  # split at spaces; {url} stands for the server
    copies: int = 1
    env: dict[str, str] = field(default_factory=dict)


class Contender(ABC):
    """A queue that serves the tools of `benchmarks.work`, and a client of it."""

    distribution: ClassVar[str]
    settings: ClassVar[str]

    def __init__(self, profile: Profile) -> None:
        self.profile = profile

    @abstractmethod
    def workers(self) -> Workers: ...

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        yield

    @abstractmethod
    async def call(self, tool: str, arguments: Arguments) -> Any:
        """Return one call's answer, or raise."""

    @abstractmethod
    async def map(self, tool: str, calls: Sequence[Arguments]) -> list[Any]:
        """Return the answers to many calls, in order, by the fastest means that the queue has."""

    async def together(self, callers: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run callers at the same time."""
        return await asyncio.gather(*callers)


class BlockingContender(Contender):
    """A contender with no async client.

    Its methods block where they are awaited, so a lone caller pays for no hop between threads.
    """

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        # The threads outlive the warm-up, and so do the connections that they opened.
        self._threads = ThreadPoolExecutor(MAX_CALLERS)

    async def together(self, callers: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        return list(self._threads.map(uvloop.run, callers))


def redis_url() -> str:
    """Return this process's server. The harness imports contenders before one exists, hence port 0."""
    return os.environ.get(URL_VARIABLE, "redis://127.0.0.1:0")


def batches(items: Sequence[T], size: int = 100) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def load(name: str) -> type[Contender]:
    contender: type[Contender] = pkgutil.resolve_name(f"{__name__}.{CLASSES[name]}")
    return contender
