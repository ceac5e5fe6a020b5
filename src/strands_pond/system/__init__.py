"""Files, threads and `fork`."""
