"""Schedules, and one C emitter with three dialects."""
