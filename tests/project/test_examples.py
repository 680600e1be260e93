"""Each program in `examples/` draws a picture, in parallel and with CPython's numbers."""

import runpy

import numpy as np
import pytest
from PIL import Image

from liftgpu.decorated.function import decorated
from tests.support.harness import ROOT

# Arguments for a small run, and a tolerance where there are NumPy's sums or math functions.
EXAMPLES = {
    "differentiate": ("--size 20 --steps 60", 1e-11),
    "heat": ("--size 24 --steps 40", 0.0),
    "image_filter": ("--size 40", 1e-14),
    "life": ("--size 24 --generations 12", 0.0),
    "nbody": ("--size 20 --steps 5", 1e-11),
    "option_pricing": ("--size 400 --steps 12", 1e-11),
    "raytracer": ("--size 64", 1e-8),
}


def test_every_example_is_tested():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch, capsys):
    arguments, tolerance = EXAMPLES[name]
    program = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))

    def run(device):
        monkeypatch.setenv("LIFTGPU_DEVICE", device)
        return program["main"]([*arguments.split(), "-o", str(tmp_path / f"{device}.png")])

    expected, actual = run("python"), run("cpu")
    assert np.isfinite(expected).all() and np.ptp(expected) > 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)

    with Image.open(tmp_path / "cpu.png") as picture:
        assert picture.format == "PNG"
        shades = np.asarray(picture.convert("L"))
    assert np.count_nonzero(shades != np.median(shades)) > 100

    reports = [x.last_report for x in program.values() if decorated(x)]
    printed = capsys.readouterr().out
    assert reports
    for report in reports:
        assert {(loop.device, loop.parallel) for loop in report.loops} == {("cpu", True)}, report
        assert str(report).splitlines()[0] in printed
