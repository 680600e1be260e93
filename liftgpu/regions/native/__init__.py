"""The native driver: C that runs the steps of a region on `cpu`, with no Python between them."""
