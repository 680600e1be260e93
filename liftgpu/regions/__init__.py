"""Time loops that run whole on a device: the code between their kernels, and their data."""
