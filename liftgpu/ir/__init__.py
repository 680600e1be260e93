"""The code model: types, operations, builder, printer, verifier and reference interpreter."""
