"""The ledger: every call's state in Redis, changed only by scripts."""
