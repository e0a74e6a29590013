"""Throwaway runtimes, doubles, the demo, the benchmark and the soak. Not part of the installed package."""
