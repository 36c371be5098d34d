"""The calls that every framework's scripted model makes, and what it must be told."""

from callyard import Decision

QUESTION, ANSWER = "Where is my order?", "It has shipped."
LOOKUP = ("shop__lookup_order", {"order_id": "A-1"})
MISSPELT = ("shop__lookup_order", {"orderid": "A-1"})
SMALL = ("refund", {"order_id": "A-1", "amount": 5})
LARGE = ("refund", {"order_id": "A-1", "amount": 500})

SHIPPED = '{"order_id":"A-1","status":"shipped","sees_key":false}'
REFUNDED = "refunded 5 on A-1"
DENIED = "Error (denied): This call was denied by user: too much"


def small_refunds(call):
    return Decision("allow") if call.arguments["amount"] <= 10 else Decision("deny", "too much")


def explains_the_misspelling(text, name="shop__lookup_order"):
    return text.startswith(f"Error (validation): Invalid arguments for {name}.") and '"order_id"' in text


def attempts(view):
    """How often a worker has started each of this caller's calls, oldest call first."""
    return [view.result(id).attempts for id in dict.fromkeys(event.call_id for event in view.audit())]
