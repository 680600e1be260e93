"""Helpers under Numba's `njit`, which are inlined where that gives what their own code gives."""
