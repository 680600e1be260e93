"""The generators of `random` and `np.random`, from whose own streams a kernel draws."""
