"""Bringing a task and its base together: what lands is what was checked."""
