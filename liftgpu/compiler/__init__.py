"""The compiler's driver: the order of the passes, and the cache of what they made."""
