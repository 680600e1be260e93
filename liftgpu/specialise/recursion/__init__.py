"""Recursive helpers, typed as procedures and lowered to a loop with an explicit stack."""
