"""Benchmarks. `python -m bench --help` runs them."""
