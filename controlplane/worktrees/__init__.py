"""A task's files: making its git worktree, and taking it away without losing work."""
