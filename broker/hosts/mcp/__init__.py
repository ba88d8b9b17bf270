"""The session tools for any MCP client. Needs the extra `mcp`."""
