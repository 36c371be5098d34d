"""How far a run has come."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    """`written` and `errors` take in the `earlier` rows, of runs before this one. `total` is set once known."""

    earlier: int = 0
    read: int = 0
    written: int = 0
    total: int | None = None
    errors: Counter[str] = field(default_factory=Counter)
    resumable: bool = False

    @property
    def failed(self) -> int:
        return self.errors.total()
