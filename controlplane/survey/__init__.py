"""Status rows, activity and findings. It changes no task, and writes only its caches and counts of tokens."""
