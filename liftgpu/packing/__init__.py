"""Python objects as arrays that a kernel can take, and the way back. This is the host's side."""
