"""The cost of one step of a time loop, on grids from tiny to large."""
