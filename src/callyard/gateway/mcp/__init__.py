"""The catalog as an MCP server, on the official SDK."""
