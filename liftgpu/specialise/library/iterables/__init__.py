"""The iterators of `itertools`, and what the loops of `liftgpu.implicit` need."""
