"""Numerical functions of NumPy and SciPy, as one iteration calls them on its own small data."""
