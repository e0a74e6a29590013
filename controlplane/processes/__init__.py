"""Processes and their terminals."""
