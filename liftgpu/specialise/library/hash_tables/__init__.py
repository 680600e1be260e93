"""Dicts, sets, `Counter` and `defaultdict`, which a kernel holds as hash tables."""
