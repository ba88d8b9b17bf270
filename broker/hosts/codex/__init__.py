"""Codex as a parent and as a delegate, through a proxy between its screen and its app-server."""
