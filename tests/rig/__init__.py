"""What the tests and benchmarks run on: scratch worlds, tmux, a scripted model and real hosts."""
