"""The post-edit fence: one command after a run that changed files, and a wait for its end."""
