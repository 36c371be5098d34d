"""Tools for files of calls."""

import asyncio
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
async def stamp(n: int, seconds: float = 0) -> dict[str, Any]:
    """Give something that differs on every run."""
    await asyncio.sleep(seconds)
    return {"n": n, "stamp": uuid.uuid4().hex, "text": 'two\n"lines"'}


@tools.tool(approval=True)
def refund(order_id: str) -> str:
    return f"refunded {order_id}"
