"""Currency conversion. The tool can reach the rates service and no other host."""

import os
from collections.abc import AsyncIterator
from typing import Annotated

import httpx
from pydantic import BaseModel, Field, ValidationError

from callyard import Sandbox, SetupError, Toolbox, ToolError, current_call

RATES_URL = httpx.URL(os.environ.get("RATES_URL") or "http://127.0.0.1:8700")
if RATES_URL.scheme not in ("http", "https") or not RATES_URL.host:
    raise SetupError("RATES_URL must be an HTTP address, such as http://127.0.0.1:8700.")

_HOST = f"[{RATES_URL.host}]" if ":" in RATES_URL.host else RATES_URL.host
_PORT = RATES_URL.port or {"http": 80, "https": 443}[RATES_URL.scheme]

tools = Toolbox(env=["RATES_URL", "RATES_KEY"], sandbox=Sandbox(network=[f"{_HOST}:{_PORT}"]))

Code = Annotated[str, Field(pattern="^[A-Za-z]{3}$")]


class Rates(BaseModel):
    rates: dict[str, float]


class Conversion(BaseModel):
    amount: float
    source: str
    target: str
    rate: float
    converted: float


@tools.lifespan
async def connect() -> AsyncIterator[httpx.AsyncClient]:
    key = os.environ.get("RATES_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with httpx.AsyncClient(base_url=RATES_URL, headers=headers) as http:
        yield http


@tools.tool(soft_time_limit=10, retry_backoff=0.25)
async def convert(amount: Annotated[float, Field(ge=0, le=1e15)], source: Code, target: Code) -> Conversion:
    """Convert an amount of money to another currency.

    Args:
        amount: How much to convert.
        source: The three-letter code of the amount's currency, such as "USD".
        target: The three-letter code of the currency wanted, such as "EUR".
    """
    source, target = source.upper(), target.upper()
    rates = await _fetch_rates(current_call().state, source)
    if target not in rates:
        raise ToolError(f"No such currency: {target}. The currencies are: {', '.join(sorted(rates))}.")
    rate = rates[target]
    return Conversion(amount=amount, source=source, target=target, rate=rate, converted=round(amount * rate, 2))


async def _fetch_rates(http: httpx.AsyncClient, base: str) -> dict[str, float]:
    response = await http.get("/latest", params={"base": base})
    if response.status_code == 404:
        raise ToolError(f"No such currency: {base}.")
    if response.status_code in (401, 403):
        raise ToolError("The rates service refused this worker's key. An operator must check RATES_KEY.")
    response.raise_for_status()  # callyard retries a 429, a 5xx or a lost connection by itself
    try:
        return Rates.model_validate_json(response.content).rates
    except ValidationError:
        raise ToolError("The rates service did not answer with rates.", type="server_error") from None
