"""The agent programs, as data."""
