"""Bytecode to IR, and hooks back into bytecode."""
