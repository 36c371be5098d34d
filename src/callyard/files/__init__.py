"""Running a file of calls: reading its rows, writing their results, and resuming."""
