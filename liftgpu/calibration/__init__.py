"""Measuring the overhead model's parameters, on micro-benchmarks alone."""
