"""Dependence analysis: whether iterations touch separate memory, and the remedy where not."""
