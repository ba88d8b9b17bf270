"""Agent files, and which of them a caller has."""
