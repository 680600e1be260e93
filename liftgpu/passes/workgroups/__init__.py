"""Passes that give each iteration of a loop over `groups` its threads."""
