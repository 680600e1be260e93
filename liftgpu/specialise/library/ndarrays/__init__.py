"""NumPy's arrays: views, lazy expressions, and the functions of those."""
