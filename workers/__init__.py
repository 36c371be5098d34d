"""A small shop's tools, to run as they are or to copy: `callyard worker workers.tools:tools`."""
