"""Imports point one way, as `docs/architecture.md` lays out."""

import ast

import pytest

from tests.support import ROOT

MAY_IMPORT = {
    "errors": set(),
    "ir": set(),
    "analysis": {"ir"},
    "frontend": {"ir", "analysis"},
    "passes": {"ir", "analysis"},
    "codegen": {"ir", "analysis"},
    "runtime": {"ir", "analysis", "codegen"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports(layer):
    paths = [*(ROOT / "liftgpu" / layer).rglob("*.py"), *(ROOT / "liftgpu").glob(f"{layer}.py")]
    assert paths
    for path in paths:
        used = {
            f"{name}.".split(".")[1] for name in imports(path) if name.split(".")[0] == "liftgpu"
        }
        assert used <= {layer, "errors", *MAY_IMPORT[layer]}, path


def test_only_one_package_asks_for_pythons_version():
    folders = [ROOT / name for name in ("liftgpu", "analysis", "codegen", "runtime")]
    asking = {
        path.parent.name
        for folder in folders
        for path in folder.rglob("*.py")
        if "version_info" in path.read_text()
    }
    assert asking == {"versions"}
