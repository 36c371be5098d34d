"""Tools for files of calls."""

import asyncio
import os
import uuid
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from callyard import Toolbox

tools = Toolbox()


@tools.tool
def book(
    order_id: str,
    amount: float = 0,
    count: int = 1,
    day: date | None = None,
    at: datetime | None = None,
    price: Decimal | None = None,
    paid: bool = False,
    note: str = "none",
) -> dict[str, Any]:
    return locals()


@tools.tool
async def stamp(n: int, seconds: float = 0, until: str = "") -> dict[str, Any]:
    """Give something that differs on every run, once the file `until` exists."""
    await asyncio.sleep(seconds)
    while until and not os.path.exists(until):
        await asyncio.sleep(0.01)
    return {"n": n, "stamp": uuid.uuid4().hex, "text": 'two\n"lines"'}


@tools.tool(approval=True)
def refund(order_id: str) -> str:
    return f"refunded {order_id}"
