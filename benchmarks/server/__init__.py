"""The memory in front of another server, and behind MCP."""
