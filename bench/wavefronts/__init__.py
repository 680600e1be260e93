"""Nests in which each element needs its neighbours above and to the left."""
