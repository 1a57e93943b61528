"""An assistant over HTTP, in the OpenAI protocol, and over MCP."""
