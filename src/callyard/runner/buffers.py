"""Reusing the memory of large messages, which spares each of them its page faults."""


def reuse_buffers(most: int) -> None:
    """Have freed buffers of up to `most` bytes kept on the heap.

    glibc does so once it has freed a block of that size, up to 32 MiB: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(most)
