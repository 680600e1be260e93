"""The modules that teach the specialiser a library's types and functions, by registering rules.

Each is loaded once the program has imported its library, so liftgpu needs none of those.
"""

from __future__ import annotations

import importlib
import sys

# Each module, within `liftgpu.specialise`, with the library that it serves.
EXTENSIONS = {
    "library.hash_tables.counters": "builtins",
    "library.hash_tables.displays": "builtins",
    "library.hash_tables.views": "builtins",
    "library.queues.deques": "builtins",
    "library.queues.lists": "builtins",
    "library.queues.rows": "builtins",
    "library.iterables.blocks": "builtins",
    "library.iterables.functions": "builtins",
    "library.iterables.mapping": "numpy",
    "library.jitted.dispatchers": "numba",
    "library.special_methods": "builtins",
    "library.text.arrays": "numpy",
    "library.text.numerals": "builtins",
    "library.text.references": "builtins",
    "library.text.splitting": "builtins",
    "library.ndarrays.array_reductions": "numpy",
    "library.ndarrays.contractions": "numpy",
    "library.ndarrays.differences": "numpy",
    "library.ndarrays.joining": "numpy",
    "library.ndarrays.reshaping": "numpy",
    "library.ndarrays.subscripts": "numpy",
    "library.ndarrays.updates": "numpy",
    "library.numerics.binning": "numpy",
    "library.numerics.distributions": "scipy.stats",
    "library.numerics.elements": "numpy",
    "library.numerics.fitting": "numpy",
    "library.numerics.linear_systems": "numpy",
    "library.numerics.order_statistics": "numpy",
    "library.numerics.polynomials": "numpy",
    "library.numerics.special_functions": "scipy.special",
    "library.numerics.special_wrappers": "scipy.special",
    "library.numerics.statistics": "numpy",
    "library.records": "numpy",
    "library.streams.numpy_choices": "numpy.random",
    "library.streams.numpy_generators": "numpy.random",
    "library.streams.numpy_seeding": "numpy.random",
    "library.streams.stdlib": "random",
    "library.tables.applied": "pandas",
    "library.tables.loops": "pandas",
    "library.tables.reductions": "pandas",
    "library.times.arithmetic": "numpy",
    "library.times.arrays": "numpy",
    "library.times.classes": "numpy",
    "library.times.constructors": "numpy",
    "library.times.fields": "numpy",
}


def load() -> None:
    for module, library in EXTENSIONS.items():
        if library in sys.modules:
            importlib.import_module(f"liftgpu.specialise.{module}")
