"""Passes that speed up a large parallel kernel. None changes a result."""
