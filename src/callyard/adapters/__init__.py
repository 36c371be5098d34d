"""The catalog as native tools of agent frameworks, one module a framework."""
