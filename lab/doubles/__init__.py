"""Doubles of the runtimes that cannot always be had, backed by real ptys."""
