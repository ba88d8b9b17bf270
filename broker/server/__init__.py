"""A broker's life, and the wiring of its parts."""
