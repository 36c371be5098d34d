"""callyard beside four job queues, on the same workloads. Run `python -m benchmarks --help`."""
