"""The IR: types, operations, builder, printer, verifier and reference interpreter."""
