"""Codex as a parent and as a delegate, through a relay between its screen and its app-server."""
