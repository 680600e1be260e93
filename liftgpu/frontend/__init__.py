"""Bytecode to code model, and dispatchers back into bytecode."""
