"""Range analysis: an affine form and bounds for every integer, and their preconditions."""
