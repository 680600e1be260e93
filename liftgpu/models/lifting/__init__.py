"""Lifting a whole function, with no path left to CPython."""
