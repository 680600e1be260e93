"""A decorated function: a plain one whose code is swapped as its loops earn or lose their hooks."""
