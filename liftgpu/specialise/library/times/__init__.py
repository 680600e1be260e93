"""Instants and durations: those of NumPy, of `datetime` and of pandas, as counts of a unit."""
