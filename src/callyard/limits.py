"""The bounds on one call's JSON. They stand apart from the settings, which runners never load."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JsonLimits:
    max_bytes: int = 16 * 2**20
    max_depth: int = 64
