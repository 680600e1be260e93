"""Code model to code model."""
