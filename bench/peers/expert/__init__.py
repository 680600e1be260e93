"""CUDA C as an expert would write it for an H200, from and to the host's ordinary arrays.

The algorithms are the programs' own, at their own precision, with CUDA's math functions and no
other library. All else is allowed: sums in any order, fused multiply-add, matrix units, another
layout of the data, and several time steps in a pass. No index is checked.
"""
