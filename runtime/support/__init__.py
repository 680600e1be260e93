"""Plumbing that knows nothing of kernels: clocks, locks, signals, pools and the disk cache."""
