"""Devices, memory, replay, the cache and the overhead model."""
