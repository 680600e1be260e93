"""Variables that pass from one iteration to the next: reductions, extremes and running values."""
