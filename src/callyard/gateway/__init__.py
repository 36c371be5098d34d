"""Servers that give the catalog to agents over HTTP and MCP."""
