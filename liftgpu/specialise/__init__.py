"""Specialisation: from operations on Python objects to a kernel on machine scalars."""
