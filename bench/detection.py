"""Judge liftgpu's verdict on every loop of the suite against the tracing oracle."""

from __future__ import annotations

import ast
import contextlib
import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import liftgpu
from bench.loops import patterns, polybench
from bench.loops.oracle import Kind, classify
from bench.loops.suite import Program
from bench.options import parser_for
from liftgpu.codegen.plan import Plan
from liftgpu.dispatch.strategy import Choice, Strategy
from liftgpu.ir.kernel import LastPrivate

SUITES = {"PolyBench": polybench.PROGRAMS, "patterns": patterns.PROGRAMS}
_MARK = "marked_"


class Finding(NamedTuple):
    program: str
    line: int
    variable: str
    truth: Kind
    handled: Kind | None  # the most that the parallel plans provided for; None if it was refused
    checked: bool  # by claims on the index values, as the loop ran
    reason: str
    right: bool

    @property
    def is_false_accept(self) -> bool:
        return self.handled is not None and self.truth > self.handled


def provides_for(plan: Plan) -> Kind:
    """The worst kind of loop that the plan has the means to run in parallel."""
    *earlier, kernel = (stage.kernel for stage in plan.stages)
    if len(earlier) > bool(kernel.stamps):  # which a stage of its own leaves
        return Kind.ACYCLIC
    if kernel.find("scan"):
        return Kind.SCAN
    if kernel.find("update") or any(
        not isinstance(x, LastPrivate) or x.scale for x in kernel.outputs
    ):
        return Kind.REDUCTION
    return Kind.PRIVATE if kernel.find("keep") or kernel.stamps else Kind.INDEPENDENT


def findings(program: Program, device: str) -> Iterator[Finding]:
    """Each loop is marked alone, with `strict=True`, so it is accepted only if every entry is."""
    arguments = program.arguments()
    expected = program.function(*arguments), arguments
    for line, loop in classify(program).items():
        function, name = _singled_out(program.function, line, loop.variable)
        lifted = liftgpu.parallel_loop(name, device=device, strict=True)(function)
        arguments = program.arguments()
        with _chosen(line) as plans:
            try:
                right, reason = agree(expected, (lifted(*arguments), arguments)), ""
            except liftgpu.LiftError as error:
                right, reason = True, str(error).split("\n")[1].strip()
        assert lifted.last_report
        report = next(x for x in lifted.last_report.loops if x.line == line)
        handled = max(map(provides_for, plans)) if report.parallel and not reason else None
        checked = any(needs.claimed for plan in plans for needs in plan.needs)
        reason = reason or report.reason
        yield Finding(program.name, line, loop.variable, loop.kind, handled, checked, reason, right)


@contextlib.contextmanager
def _chosen(line: int) -> Iterator[list[Plan]]:
    """The plans that are chosen meanwhile for the loop at this line."""
    plans, original = list[Plan](), Strategy.choose

    def choose(strategy: Strategy, frame: Any) -> Choice:
        choice = original(strategy, frame)
        if strategy.site.loop.line == line:
            plans.append(choice.job.plan)
        return choice

    with mock.patch.object(Strategy, "choose", choose):
        yield plans


def agree(expected: Any, got: Any) -> bool:
    """In type and value, apart from the last bits of floats."""
    if type(expected) is not type(got):
        return False
    if isinstance(expected, tuple):
        return len(expected) == len(got) and all(map(agree, expected, got))
    if np.asarray(expected).dtype.kind == "f":
        return bool(np.allclose(expected, got, rtol=1e-10, atol=1e-12, equal_nan=True))
    return bool(np.array_equal(expected, got))


def _singled_out(function: Callable[..., Any], line: int, variable: str) -> tuple[Any, str]:
    """A copy in which only the loop at this line has the name that is returned with it."""
    tree = ast.parse(inspect.getsource(function))
    ast.increment_lineno(tree, function.__code__.co_firstlineno - 1)
    (definition,) = tree.body
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list, name = [], variable
    for node in ast.walk(definition):
        if isinstance(node, ast.For) and node.lineno == line:
            assignment = ast.Assign([node.target], ast.Name(_MARK, ast.Load()))
            node.body.insert(0, ast.copy_location(assignment, node))
            node.target, name = ast.Name(_MARK, ast.Store()), _MARK
    namespace = dict(function.__globals__)
    exec(compile(ast.fix_missing_locations(tree), function.__code__.co_filename, "exec"), namespace)
    return namespace[definition.name], name


def summary(found: list[Finding]) -> dict[str, Any]:
    def names(chosen: Callable[[Finding], bool]) -> list[dict[str, str]]:
        return [
            {"program": x.program, "loop": x.variable, "kind": x.truth.name, "reason": x.reason}
            for x in filter(chosen, found)
        ]

    kinds = {kind.name: [x for x in found if x.truth is kind] for kind in Kind}
    return {
        "loops": {name: len(group) for name, group in kinds.items()},
        "parallel": {n: sum(x.handled is not None for x in group) for n, group in kinds.items()},
        "by_index_check": names(lambda x: x.checked and x.handled is not None),
        "false_accepts": names(lambda x: x.is_false_accept),
        "wrong_results": names(lambda x: not x.right),
        "missed": names(lambda x: x.handled is None and x.truth is not Kind.ORDERED),
    }


def main() -> int:
    parser = parser_for("bench.detection", __doc__)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    warnings.simplefilter("error", liftgpu.LiftWarning)

    results: dict[str, Any] = {"version": 1, "device": options.device, "suites": {}}
    for title, programs in SUITES.items():
        found = [x for program in programs for x in findings(program, options.device)]
        result = results["suites"][title] = {"programs": len(programs), **summary(found)}
        print(f"{title}: {len(programs)} programs")
        for kind, count in result["loops"].items():
            print(f"  {kind.lower():<12}{result['parallel'][kind]:>4} of {count} in parallel")
        for what in ("false_accepts", "wrong_results", "missed"):
            for x in result[what]:
                print(f"  {what}: {x['program']} `{x['loop']}`, {x['kind'].lower()}. {x['reason']}")
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    suites = results["suites"].values()
    return int(any(suite["false_accepts"] or suite["wrong_results"] for suite in suites))


if __name__ == "__main__":
    sys.exit(main())
