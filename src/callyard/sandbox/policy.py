"""What a tool may do."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from callyard.errors import InvalidSandbox
from callyard.refusals import suggestion
from callyard.sandbox.hosts import HostPattern

Level = Literal["standard", "strict", "off"]
Network = bool | Literal["unrestricted"] | tuple[str, ...]

MB = 2**20
MAX_OPEN_FILES = 4096
MAX_PROCESSES = 64


class Sandbox(BaseModel):
    """The confinement of a tool. By default it can import its code, use a scratch folder, and no more."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    level: Level = "standard"
    max_memory_mb: int = Field(default=512, gt=0)
    max_cpu_percent: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    network: Network = False
    tcp_ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    read_paths: tuple[Path, ...] = ()
    write_paths: tuple[Path, ...] = ()
    scratch_mb: int = Field(default=64, ge=0)
    subprocess: bool = False

    if TYPE_CHECKING:
        # Lists and strings are accepted, and stored as tuples and paths so that a policy can be hashed.
        def __init__(
            self,
            *,
            level: Level = ...,
            max_memory_mb: int = ...,
            max_cpu_percent: float | None = ...,
            network: bool | Literal["unrestricted"] | list[str] | tuple[str, ...] = ...,
            tcp_ports: Sequence[int] = ...,
            read_paths: Sequence[str | Path] = ...,
            write_paths: Sequence[str | Path] = ...,
            scratch_mb: int = ...,
            subprocess: bool = ...,
        ) -> None: ...

    else:

        def __init__(self, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                raise InvalidSandbox(f"Sandbox: {_mistake(error, settings)}") from None

    @field_validator("network")
    @classmethod
    def _names_hosts(cls, network: Network) -> Network:
        if isinstance(network, tuple):
            for pattern in network:
                HostPattern.parse(pattern)
        return network

    @property
    def unrestricted(self) -> bool:
        return self.network == "unrestricted"

    @property
    def proxied(self) -> bool:
        """Whether the tool's HTTP goes through the worker's proxy."""
        return bool(self.network) and not self.unrestricted

    @property
    def connects_directly(self) -> bool:
        """Whether the tool may look names up and make connections that the worker does not see."""
        return self.unrestricted or bool(self.tcp_ports)


def _mistake(error: ValidationError, settings: dict[str, Any]) -> str:
    problem, known = error.errors()[0], Sandbox.model_fields
    name = str(problem["loc"][0])
    value = settings[name]
    if name not in known:
        return f'there is no setting "{name}".' + (suggestion(name, known) or f" The settings are: {', '.join(known)}.")
    if problem["type"] == "value_error":
        return f"{problem['ctx']['error']}."
    if problem["type"] == "tuple_type" or (name == "network" and isinstance(value, str)):
        return f"{name} takes a list. Write {name}=[{value!r}]."
    if name == "network":
        return f'network is True, False, "unrestricted" or a list of hosts, not {value!r}.'
    return f"{name} cannot be {value!r}. {problem['msg']}."
