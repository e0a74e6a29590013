"""Status rows, activity and findings. It takes no lock and writes nothing."""
