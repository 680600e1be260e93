"""NPBench's NumPy programs under a bare decorator, beside NumPy and the suite's ports."""
