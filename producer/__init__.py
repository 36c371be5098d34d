"""Apps that send calls to the tools in `workers/`."""
