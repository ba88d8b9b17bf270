"""A host's session in its broker: its runs, its tools, and a delegate's side of a task."""
