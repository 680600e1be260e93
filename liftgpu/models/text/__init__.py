"""A code model as text and back, with a table of the objects that its function reaches."""
