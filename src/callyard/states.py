"""A call's states and the legal changes between them. The ledger's scripts refuse any other change."""

from typing import Literal

Status = Literal["awaiting_approval", "blocked", "queued", "running", "retrying", "success", "error"]
FINAL = frozenset({"success", "error"})

TRANSITIONS: dict[str, tuple[Status, ...]] = {
    "new": ("queued", "blocked", "awaiting_approval", "error"),
    "blocked": ("queued", "awaiting_approval", "error"),
    "awaiting_approval": ("queued", "error"),
    "queued": ("running", "awaiting_approval", "error"),
    "running": ("success", "error", "retrying", "queued"),
    "retrying": ("queued", "error"),
}
