"""Cursors for `itertools`, `map` and generators. Importing this registers them."""

from liftgpu.frontend.cursors import adaptors, combinatoric, generators

__all__ = ["adaptors", "combinatoric", "generators"]
