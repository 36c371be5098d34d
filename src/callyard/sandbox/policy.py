"""What a tool may do."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Level = Literal["standard", "strict", "off"]


class Sandbox(BaseModel):
    """The confinement of a tool. By default it can import its code, use a scratch folder, and no more."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    level: Level = "standard"
    max_memory_mb: int = Field(default=512, gt=0)
    max_cpu_percent: float | None = Field(default=None, gt=0)
    network: bool | Literal["unrestricted"] | tuple[str, ...] = False
    tcp_ports: tuple[int, ...] = ()
    read_paths: tuple[Path, ...] = ()
    write_paths: tuple[Path, ...] = ()
    scratch_mb: int = Field(default=64, ge=0)
    subprocess: bool = False
