"""Models and memories over HTTP, in the OpenAI protocol, and over MCP."""
