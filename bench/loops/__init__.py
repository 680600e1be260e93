"""Loops from the literature on parallelising compilers, and an oracle that classifies them."""
