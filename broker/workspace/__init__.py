"""The folder that agents work in: the post-edit fence, and git worktrees."""
