"""Python imports this before it runs the script. It starts the watch, and covers its tracks."""

import os
import sys


def _start() -> None:
    before = set(sys.modules)
    folder = os.path.dirname(__file__)
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    # The package that this file is in, which the script's path need not lead to.
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("liftgpu", [folder.rsplit(os.sep, 3)[0]])
    assert spec and spec.loader and spec.origin
    package = sys.modules["liftgpu"] = type(sys)("liftgpu")
    package.__spec__, package.__loader__, package.__package__ = spec, spec.loader, spec.name
    package.__file__, package.__path__ = spec.origin, [os.path.dirname(spec.origin)]
    spec.loader.exec_module(package)
    from liftgpu.scripts import process

    process.start(before)


_start()
# The installation's own, in this one's place. If there is none, `site` expects this very error.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
