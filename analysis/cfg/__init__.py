"""Control flow: dominators, loops, liveness, and loops that wait for a flag."""
