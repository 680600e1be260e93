"""Dicts and sets as hash tables in arrays, and the way back."""
