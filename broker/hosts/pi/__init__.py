"""Pi as a parent and as a delegate, through the extension beside this file."""
