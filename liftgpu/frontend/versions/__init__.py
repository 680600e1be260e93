"""What differs between versions of CPython. Nothing outside this package asks for the version."""

from __future__ import annotations

import sys

from liftgpu.frontend.versions.common import Version
from liftgpu.frontend.versions.py311 import PY311
from liftgpu.frontend.versions.py312 import PY312
from liftgpu.frontend.versions.py313 import PY313
from liftgpu.frontend.versions.py314 import PY314

_KNOWN = {(3, 11): PY311, (3, 12): PY312, (3, 13): PY313, (3, 14): PY314}


def current() -> Version | None:
    """The running interpreter's version, or None if its bytecode is not known."""
    return _KNOWN.get(sys.version_info[:2]) if sys.implementation.name == "cpython" else None
