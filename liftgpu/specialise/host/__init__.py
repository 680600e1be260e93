"""Specialisation at the level of the host, where arrays are whole and real."""
