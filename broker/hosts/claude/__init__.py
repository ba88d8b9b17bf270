"""Claude Code as a parent and as a delegate, through the mod beside this file."""
