"""Finding the hot loops of code that has no hooks, and taking them over as they run."""
