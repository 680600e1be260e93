"""Code models of whole functions, for users: reading, changing, storing and running them."""
