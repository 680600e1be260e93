"""Lists as stacks, heaps and sorted tables, and deques."""
