"""What a decorated function's bytecode calls at a loop, and the state of one call."""
