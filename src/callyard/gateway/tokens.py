"""Who may use a gateway. A token either calls or approves, so no agent's token can approve its own call."""

import hashlib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from callyard.client.aio import AsyncClient
from callyard.errors import SetupError

Right = Literal["call", "approve"]

_SECRET = re.compile(r"[!-~]{16,512}")


class Token(BaseModel):
    """One table of a tokens file."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    secret: SecretStr | None = None
    sha256: str | None = Field(default=None, pattern="^[0-9a-fA-F]{64}$")
    right: Right = "call"
    caller: str | None = None
    context: Any = None
    tools: list[str] | None = None

    @model_validator(mode="after")
    def _has_one_good_secret(self) -> Self:
        if (self.secret is None) == (self.sha256 is None):
            raise ValueError("give either secret or sha256")
        if self.secret is not None and not _SECRET.fullmatch(self.secret.get_secret_value()):
            raise ValueError("a secret is 16 to 512 ASCII characters, without spaces")
        return self

    @property
    def digest(self) -> bytes:
        if self.secret is None:
            return bytes.fromhex(self.sha256 or "")
        return _digest(self.secret.get_secret_value())


@dataclass(frozen=True, slots=True)
class Grant:
    """What a token gives: one right, through a view that fixes its caller, context and tools."""

    name: str
    right: Right
    client: AsyncClient


class Keyring:
    """Finds the grant for a secret. Only digests are compared, so timing says nothing about a secret."""

    def __init__(self, client: AsyncClient, tokens: Mapping[str, Token]) -> None:
        self._grants: dict[bytes, Grant] = {}
        first_of_caller: dict[str | None, Token] = {}
        for name, token in tokens.items():
            if twin := self._grants.get(token.digest):
                raise SetupError(f"The tokens {twin.name!r} and {name!r} have the same secret. Change one.")
            caller = name if token.caller is None and token.right == "call" else token.caller
            if token.right == "call":
                # A caller's tokens share its calls and keys, so they must not stand for different tenants.
                first = first_of_caller.setdefault(caller, token)
                if (first.context, first.tools) != (token.context, token.tools):
                    raise SetupError(
                        f"The tokens of the caller {caller!r} differ in context or tools. Use two callers."
                    )
            try:
                view = client.bind(caller=caller, context=token.context, tools=token.tools)
            except ValueError as error:
                raise SetupError(f"Token {name!r}: {error}") from None
            self._grants[token.digest] = Grant(name, token.right, view)

    def find(self, secret: str) -> Grant | None:
        return self._grants.get(_digest(secret))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def checked_token(source: str, fields: Any) -> Token:
    """The message names the source and the field, and never quotes a value."""
    try:
        return Token.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ": ".join([source, *map(str, first["loc"])])
        raise SetupError(f"{where}: {first['msg'].removeprefix('Value error, ')}.") from None


def read_tokens(path: str) -> dict[str, Token]:
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise SetupError(f"{path} cannot be read as TOML: {error}") from None
    if not tables:
        raise SetupError(f"{path} has no tokens. Give each a [name] and a secret.")
    return {name: checked_token(f"{path}: token {name!r}", fields) for name, fields in tables.items()}
