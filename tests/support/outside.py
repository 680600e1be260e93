"""The examples of `docs/devices.md`, and devices that are added as by another package."""

import contextlib
import re
import sys

import pytest

from liftgpu.backend import Accelerator, find
from liftgpu.runtime.devices import plugins, registry
from tests.support.harness import ROOT

EXAMPLES = re.findall(r"(?s)```(?:python|toml)\n(.*?)```", (ROOT / "docs/devices.md").read_text())
FILES = {found[1]: x for x in EXAMPLES if (found := re.match(r"# (\S+)\n", x))}
BY_HAND, ON_THE_TOY, FROM_SPIRV = (x for x in EXAMPLES if x not in FILES.values())


@contextlib.contextmanager
def on_the_path(folder):
    """Afterwards, liftgpu has forgotten the devices of the packages there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(plugins, "_seen", [])
        try:
            yield
        finally:
            for name in registry._found.keys() - registry.BACKENDS:
                del registry._found[name]
            for path in folder.glob("*.py"):
                sys.modules.pop(path.stem, None)


def declare(folder, package, **targets):
    """Write what installing a package with these entry points would."""
    (info := folder / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = ["[liftgpu.devices]", *(f"{name} = {x}" for name, x in targets.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


class Plain(Accelerator):
    """A built-in accelerator with nothing but the protocol, so that all else is a default."""

    def __init__(self, name):
        self.inner = inner = find(name)
        self.language, self.is_gpu = inner.language, inner.is_gpu
        self.most_items, self.shared_bytes = inner.most_items, inner.shared_bytes
        super().__init__(identity=inner.identity)

    def active(self):
        return self.inner.active()

    def compile(self, source, floats):
        return self.inner.compile(source, floats)

    def load(self, binary, entries):
        return self.inner.load(binary, entries)

    def launch(self, kernel, grid, block, arguments):
        self.inner.launch(kernel, grid, block, arguments)

    def allocate(self, size):
        return self.inner.allocate(size)

    def free(self, buffer):
        self.inner.free(buffer)

    def upload(self, buffer, host, offset):
        self.inner.upload(buffer, host, offset)

    def download(self, host, buffer, offset):
        self.inner.download(host, buffer, offset)
