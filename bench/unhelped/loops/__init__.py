"""Numeric loops on which a kernel would gain nothing."""
