"""Passes, each of which takes a kernel and returns another."""
