"""Tools that behave, and tools that do not."""

import asyncio
import ctypes
import logging
import os
import re
import sys
import threading
import time
from typing import Any, Literal

from pydantic import BaseModel, SecretStr

from callyard import Image, Toolbox, ToolError, current_call

tools = Toolbox(env=["SHOP_KEY", "SHOP_REGION"], retry_backoff=0.02)
QUICK_LIMITS = {"soft_time_limit": 0.7, "time_limit": 1.4, "max_retries": 0}


@tools.lifespan
async def resources():
    yield {"pid": os.getpid()}


@tools.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tools.tool
def echo(value: Any = None) -> Any:
    """Return the value."""
    return value


class Place(BaseModel):
    lat: float
    lon: float


@tools.tool
def probe(
    city: str = "",
    count: int = 1,
    ratio: float = 0.5,
    exact: bool = False,
    pages: list[int] = [],  # noqa: B006
    tags: list[str] = [],  # noqa: B006
    note: str | None = None,
    unit: Literal["celsius", "fahrenheit"] = "celsius",
    where: Place | None = None,
    extra: dict[str, Any] = {},  # noqa: B006
) -> dict[str, Any]:
    """Return every parameter as received."""
    return locals()


@tools.tool
def whoami() -> dict[str, Any]:
    call = current_call()
    return {
        "id": call.id,
        "attempt": call.attempt,
        "caller": call.caller,
        "context": call.context,
        **call.state,
    }


@tools.tool
def sleep(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()


@tools.tool
async def nap(seconds: float) -> int:
    await asyncio.sleep(seconds)
    return os.getpid()


@tools.tool
async def steps(count: int, seconds: float) -> int:
    for done in range(count):
        current_call().progress(done + 1, count, "working")
        await asyncio.sleep(seconds)
    return count


@tools.tool(max_retries=2, autoretry_for=(LookupError,))
def flaky(failures: int, how: str = "network_error", retry_after: float | None = None) -> int:
    attempt = current_call().attempt
    if attempt > failures:
        return attempt
    if how == "lookup":
        raise KeyError("not yet")
    if how == "refused":
        raise ConnectionRefusedError(111, "Connection refused")
    raise ToolError("it went wrong", type=how, retry_after=retry_after)


@tools.tool
def picture() -> Image:
    return Image(b"\x89PNG", "image/png")


@tools.tool
def text(size: int) -> str:
    return "x" * size


@tools.tool(approval=True)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    return f"refunded {amount:g} on {order_id}"


@tools.tool(at_most_once=True, soft_time_limit=0.3)
def pay(how: str = "well") -> str:
    misbehave(how)
    return "paid"


@tools.tool
def login(user: str, password: SecretStr) -> str:
    print("logging in with", password.get_secret_value(), os.environ["SHOP_KEY"])
    raise RuntimeError(f"{user}:{password.get_secret_value()} refused at /?key={os.environ['SHOP_KEY']}")


@tools.tool
def variables() -> dict[str, str]:
    return dict(os.environ)


@tools.tool(**QUICK_LIMITS)
def misbehave(how: str) -> Any:
    if how == "sleep":
        time.sleep(30)
    elif how in ("swallow", "swallow everything"):
        swallowed = Exception if how == "swallow" else BaseException
        try:
            time.sleep(30)
        except swallowed:
            return "swallowed"
    elif how == "never give up":
        for _ in range(100):
            try:  # noqa: SIM105
                time.sleep(1)
            except BaseException:
                pass
    elif how == "spin in C":
        sum(range(10**10))
    elif how == "backtrack":
        re.match(r"(a+)+$", "a" * 34 + "b")
    elif how == "leave a thread":
        threading.Thread(target=lambda: any(n < 0 for n in range(10**9))).start()
        return os.getpid()
    elif how == "sys.exit":
        sys.exit(3)
    elif how == "os._exit":
        os._exit(3)
    elif how == "segfault":
        ctypes.string_at(0)
    elif how == "close descriptors":
        os.closerange(3, 256)
    elif how == "print":
        print("said by print")
        logging.getLogger(__name__).info("said by logging")
        os.write(1, b"said by C\n")
    elif how == "unnamed variable":
        return os.environ["HOME_TOWN"]
    elif how == "raise":
        raise ValueError("bad luck")
    elif how == "disconnect":
        raise ConnectionResetError(104, "Connection reset by peer")
    return {"object": object(), "nan": float("nan"), "surrogate": "a\ud800"}.get(how, "fine")


@tools.tool(**QUICK_LIMITS)
async def misbehave_async(how: str) -> Any:
    await asyncio.sleep(0.1)  # so that calls sent together are in the loop together
    if how == "wait":
        await asyncio.sleep(30)
    elif how == "ignore cancellation":
        for _ in range(100):
            try:  # noqa: SIM105
                await asyncio.sleep(1)
            except BaseException:
                pass
    elif how == "cancel itself":
        raise asyncio.CancelledError
    elif how == "well":
        await asyncio.sleep(0.05)
    return misbehave(how)


shop = Toolbox(namespace="shop")


@shop.tool
def lookup_order(order_id: str) -> dict[str, Any]:
    """Return the status of an order."""
    return {"order_id": order_id, "status": "shipped", "sees_key": "SHOP_KEY" in os.environ}


tools.include(shop)
