"""Counts of a kernel's work, for schedules and for the overhead model."""
