"""The specialiser's abstract values and state, and the semantics of numbers."""
