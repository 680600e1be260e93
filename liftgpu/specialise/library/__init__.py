"""Lowerings of Python as people write it, to loads, stores and loops over numbers."""
