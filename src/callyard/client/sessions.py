"""A client's sessions, one for each event loop that uses it."""

import asyncio
import os
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

from callyard.client.session import Session
from callyard.settings import Settings

if TYPE_CHECKING:
    from callyard.toolbox import Toolbox


class Sessions:
    """A client and its views share this. When the last of them is dropped unclosed, the connections go too."""

    def __init__(self, settings: Settings, toolbox: "Toolbox | None") -> None:
        self._settings, self._toolbox = settings, toolbox
        self._by_loop: dict[asyncio.AbstractEventLoop, Session] = {}
        weakref.finalize(self, _close_soon, self._by_loop, os.getpid()).atexit = False

    def here(self) -> Session:
        loop = asyncio.get_running_loop()
        session = self._by_loop.get(loop)
        if session is None:
            for ended in [each for each in list(self._by_loop) if each.is_closed()]:
                self._by_loop.pop(ended, None)
            session = self._by_loop[loop] = Session(self._settings, self._toolbox)
        return session

    async def close_here(self) -> None:
        if session := self._by_loop.pop(asyncio.get_running_loop(), None):
            await session.close()


def _close_soon(by_loop: dict[asyncio.AbstractEventLoop, Session], pid: int) -> None:
    for loop, session in by_loop.items() if os.getpid() == pid else ():
        with suppress(RuntimeError):  # the loop has closed, and took its connections with it
            loop.call_soon_threadsafe(lambda each: each.loop.create_task(each.close()), session)
