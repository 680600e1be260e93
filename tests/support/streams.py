"""Comparing functions that draw random numbers, with the states in which they leave generators."""

import math
import random

import numpy as np

from liftgpu import parallel_loop
from tests.support.harness import compare, define

GENERATORS = "own, rng, twister, legacy"


def seeded(function):
    """Return a function that seeds all generators, calls this one, and gives their states too.

    It hands over a `Random`, a `Generator` of each algorithm, and a `RandomState` on `PCG64`.
    """

    def run(*arguments):
        random.seed(1)
        np.random.seed(2)
        own, rng = random.Random(3), np.random.default_rng(4)
        twister = np.random.Generator(np.random.MT19937(5))
        legacy = np.random.RandomState(np.random.PCG64(6))
        try:
            result = function(own, rng, twister, legacy, *arguments)
        except Exception as error:
            result = repr(error)
        states = [x.getstate() for x in (random, own)]
        states += [x.get_state(legacy=False) for x in (np.random, legacy)]
        return result, states, [x.bit_generator.state for x in (rng, twister)]

    return run


def drawing(body, parameters="", **namespace):
    """Define a function of the generators and of more parameters."""
    source = f"def f({GENERATORS}, {parameters}):\n" + "".join(f" {x}\n" for x in body.split("\n"))
    return define(source, math=math, np=np, random=random, **namespace)


def check(function, arguments=(), marks="i", device="cpu", rtol=0.0, **options):
    """Assert CPython's behaviour in two calls, and return the report of the first loop."""
    lifted = parallel_loop(*marks.split(), device=device, **options)(function)
    for _ in range(2):
        compare(seeded(function), seeded(lifted), arguments, rtol)
    return lifted.last_report.loops[0]
