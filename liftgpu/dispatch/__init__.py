"""How and where each entry to a loop runs, and the caches of those decisions."""
