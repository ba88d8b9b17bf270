"""Where delegates run: a tmux window, a plain process, or a pool of other machines."""
