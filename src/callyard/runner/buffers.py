"""Reusing the memory of large messages, which spares each of them its page faults."""

from contextlib import suppress

LARGEST = 24 * 2**20
_reused = 0


def reuse_buffers(size: int) -> None:
    """Have freed buffers of up to `size` bytes kept on the heap.

    glibc does so once it has freed a block of that size, up to 32 MiB: see M_MMAP_THRESHOLD in mallopt(3).
    """
    global _reused
    if (size := min(size, LARGEST)) > _reused * 1.25:
        _reused = size
        with suppress(MemoryError):
            bytes(size)
