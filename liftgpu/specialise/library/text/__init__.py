"""`str` and `bytes` in kernels."""
