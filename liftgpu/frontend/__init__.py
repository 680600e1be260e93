"""Bytecode to code model, and guards back into bytecode."""
