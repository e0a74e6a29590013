"""The agent programs, as data, and recognising them among processes."""
