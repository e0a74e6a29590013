"""The process table, and who in it is an agent or belongs to a task."""
