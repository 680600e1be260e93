"""Implicit loops: calls that stand for a loop, such as `sum` of a generator expression."""
