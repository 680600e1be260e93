"""Running a script in the working folder, under `liftgpu run` and under `python`."""

import json
import textwrap

from tests.support.harness import python


def write(source, name="script.py"):
    with open(name, "w", encoding="latin-1") as file:
        file.write(textwrap.dedent(source))


def lifted(source, *arguments, device="auto", **environment):
    """The process, and the report's loops."""
    write(source)
    options = "--report", "report.json", "--device", device
    command = "-m", "liftgpu", "run", *options, "script.py", *arguments
    done = python(*command, check=False, timeout=60, **environment)
    with open("report.json") as file:
        report = json.load(file)
    assert (report["version"], report["function"]) == (1, "script.py")
    return done, report["loops"]


def seen(done):
    return done.returncode, done.stdout, done.stderr


def alike(source, *arguments, device="auto", **environment):
    """Assert what `python` does, and return the report's loops."""
    done, loops = lifted(source, *arguments, device=device, **environment)
    assert seen(done) == seen(python("script.py", *arguments, check=False, **environment))
    return loops
