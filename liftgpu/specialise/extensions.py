"""The modules that teach the specialiser a library's types and functions, by registering rules.

Each is loaded once the program has imported its library, so liftgpu needs none of those.
"""

from __future__ import annotations

import functools
import importlib
import sys

# Each module, within `liftgpu.specialise`, with the library that it serves.
EXTENSIONS = {
    "library.dataframes.applied": "pandas",
    "library.dataframes.loops": "pandas",
    "library.dataframes.reductions": "pandas",
    "library.hash_tables.counters": "builtins",
    "library.hash_tables.displays": "builtins",
    "library.hash_tables.views": "builtins",
    "library.iterables.blocks": "builtins",
    "library.iterables.functions": "builtins",
    "library.iterables.mapping": "numpy",
    "library.jitted.dispatchers": "numba",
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
    "library.queues.deques": "builtins",
    "library.queues.lists": "builtins",
    "library.queues.rows": "builtins",
    "library.records": "numpy",
    "library.special_methods": "builtins",
    "library.streams.numpy_choices": "numpy.random",
    "library.streams.numpy_generators": "numpy.random",
    "library.streams.numpy_seeding": "numpy.random",
    "library.streams.stdlib": "random",
    "library.text.arrays": "numpy",
    "library.text.numerals": "builtins",
    "library.text.references": "builtins",
    "library.text.splitting": "builtins",
    "library.times.arithmetic": "numpy",
    "library.times.arrays": "numpy",
    "library.times.classes": "numpy",
    "library.times.constructors": "numpy",
    "library.times.fields": "numpy",
}
_OPTIONAL = "numba", "pandas", "scipy"


def load() -> None:
    for module, library in EXTENSIONS.items():
        if sys.modules.get(library):  # a program hides a library by putting None there
            _load(module, library)


@functools.cache
def _load(module: str, library: str) -> None:
    """An optional library of another age costs only the loops that use it, which are declined."""
    try:
        importlib.import_module(f"liftgpu.specialise.{module}")
    except (ImportError, AttributeError):
        if not library.startswith(_OPTIONAL):
            raise
