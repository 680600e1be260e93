"""Passes that remove what one iteration passes to the next."""
