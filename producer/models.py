"""The models that the agent can ask. Each takes the history and the tools, and gives the next message."""

import json
import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import httpx

Message = dict[str, Any]
Model = Callable[[list[Message], list[Any]], Message]


class ModelError(Exception):
    """The model gave no usable answer."""


class Endpoint:
    """A model behind an OpenAI-compatible chat completions API."""

    def __init__(self, base_url: str, name: str, key: str | None = None) -> None:
        self._url = f"{base_url.rstrip('/')}/chat/completions"
        self._name = name
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def __call__(self, messages: list[Message], tools: list[Any]) -> Message:
        request = {"model": self._name, "messages": messages} | ({"tools": tools} if tools else {})
        try:
            response = httpx.post(self._url, json=request, headers=self._headers, timeout=120)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ModelError(f"The model's endpoint cannot be reached: {error}") from None
        if not response.is_success:
            raise ModelError(f"The model's endpoint answered {response.status_code}: {response.text[:300]}")
        try:
            # Other fields stay, because some providers need their own, such as reasoning, sent back.
            message = response.json()["choices"][0]["message"]
            return {name: value for name, value in message.items() if value not in (None, [])}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError("The model's endpoint did not answer with a chat completion.") from None


_AMOUNT = r"(?P<amount>\d+(?:\.\d+)?)"
_ORDER = r"(?P<order_id>[A-Z]-\d+)"
_SCRIPT = {
    "refund_order": rf"refund {_AMOUNT} .*?{_ORDER}",
    "lookup_order": rf"order {_ORDER}",
    "convert": rf"{_AMOUNT} (?P<source>[A-Z]{{3}}) (?:in|to) (?P<target>[A-Z]{{3}})\b",
    "read_file": r"(?P<path>[\w./-]+\.md)\b",
    "calculate": r"what is (?P<expression>[-(]*\d[-+*/%().\d ]*[\d)])(?=[?,;!]|\.?$|\. | and )",
}
_HINT = (
    'I follow a script. Ask "Where is order A-1001?", "What is 6 * 7?", "Convert 20 USD to EUR", '
    '"Read returns.md" or "Refund 20 of A-1001".'
)


def scripted(messages: list[Message], tools: list[Any]) -> Message:
    """A model that needs no network. It calls the tools whose patterns match, then quotes their results."""
    if results := list(takewhile(lambda message: message["role"] == "tool", reversed(messages))):
        quotes = "".join(f"\n  {result['content']}" for result in reversed(results))
        return {"role": "assistant", "content": f"Here is what I found:{quotes}"}
    calls = [
        {
            "id": f"call_{len(messages)}_{name}_{match.start()}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(match.groupdict())},
        }
        for name, pattern in _SCRIPT.items()
        for match in re.finditer(pattern, messages[-1]["content"], re.IGNORECASE)
    ]
    return {"role": "assistant", "tool_calls": calls} if calls else {"role": "assistant", "content": _HINT}
