"""The shop's orders. These tools can read one data file and nothing else."""

from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from callyard import Sandbox, Toolbox, ToolError, current_call

ORDERS_FILE = Path(__file__).parent / "data" / "orders.json"

tools = Toolbox(soft_time_limit=5, sandbox=Sandbox(read_paths=[ORDERS_FILE]))


class Order(BaseModel):
    order_id: str
    status: Literal["processing", "shipped", "delivered", "cancelled"]
    items: list[str]
    total: float
    currency: str
    shipped_on: date | None = None


class CreditNote(BaseModel):
    reference: str
    order_id: str
    amount: float
    currency: str


@cache
def _orders() -> dict[str, Order]:
    orders = TypeAdapter(list[Order]).validate_json(ORDERS_FILE.read_bytes())
    return {order.order_id: order for order in orders}


@tools.tool
def lookup_order(order_id: str) -> Order:
    """Return an order's status, items and total.

    Args:
        order_id: The order's number, such as "A-1001".
    """
    if order := _orders().get(order_id.strip().upper()):
        return order
    raise ToolError(f'There is no order {order_id[:40]!r}. An order\'s number looks like "A-1001".')


@tools.tool(approval=True)
def refund_order(order_id: str, amount: Annotated[float, Field(ge=0.01)]) -> CreditNote:
    """Refund all or part of an order, and return the credit note. A person must approve it first.

    Args:
        order_id: The order's number, such as "A-1001".
        amount: How much to refund, in the order's currency.
    """
    order = lookup_order(order_id)
    if order.status == "cancelled":
        raise ToolError(f"Order {order.order_id} was cancelled before payment, so there is nothing to refund.")
    if amount > order.total:
        raise ToolError(f"At most {order.total:.2f} {order.currency} of {order.order_id} can be refunded.")
    # This sample moves no money. A payment provider would take the reference as its idempotency key.
    return CreditNote(
        reference=current_call().id, order_id=order.order_id, amount=round(amount, 2), currency=order.currency
    )
