"""What a tool may do, and the kernel mechanisms that hold it to that."""
