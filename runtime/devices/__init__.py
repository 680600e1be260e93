"""The devices, their compilers and drivers, and the registry that finds them."""
