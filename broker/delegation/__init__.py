"""Delegation: agents, launching them, supervising them, and showing their results."""
