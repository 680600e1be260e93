"""Forward-mode differentiation, as a transformation of a code model whose result runs in parallel.

It shows how much the final angle of a pendulum depends on friction, for each way of releasing it.
"""

import argparse
import math

import numpy as np
from matplotlib.figure import Figure

import liftgpu

SLOPES = {"sin": math.cos, "cos": lambda x: -math.sin(x), "exp": math.exp}
UNAFFECTED = {"py.lt", "py.le", "py.gt", "py.ge", "py.eq", "py.ne", "if"}
NESTED = {"py.function", "py.comprehension"}


def influenced(model, seed):
    """The values that vary with the seed, and the variables that hold them."""
    values, variables, pending = set(), set(), [seed]
    while pending:
        if (value := pending.pop()) in values:
            continue
        values.add(value)
        for op in model.uses(value):
            if op.kind == "py.store":
                variables.add(op.attribute)
                loads = (x for x in model.walk() if x.kind == "py.load")
                pending += (x.result for x in loads if x.attribute == op.attribute)
            elif op.kind not in UNAFFECTED:
                pending += op.results
    return values, variables


def differentiate(function, parameter):
    """A function that returns, and stores in arrays, the derivative of what this one does.

    The function must not read an array that it writes.
    """
    model = liftgpu.code_model(function)
    (seed,) = (x for x in model.parameters if x.name == parameter)
    values, variables = influenced(model, seed)
    tangents = {seed: 1.0}
    written = {op.operands[1] for op in model.walk() if op.kind == "py.setitem"}

    def rule(op, b):
        x, y = (*op.operands, None, None)[:2]
        dx, dy = tangents.get(x, 0.0), tangents.get(y, 0.0)
        if op.kind in NESTED or (op.kind == "py.getitem" and x in written):
            raise NotImplementedError(f"no derivative for {op.kind} on line {op.line}")
        match op.kind:
            case "return" | "py.setitem" if values.isdisjoint(op.operands[1:]):
                return b.copy(op, dx, *op.operands[1:])
            case "py.store" if op.attribute in variables:
                b.emit("py.store", dx, attribute=f"d_{op.attribute}")
                return None
            case "py.load" if op.attribute in variables:
                tangent = b.emit("py.load", attribute=f"d_{op.attribute}")
            case _ if op.kind in UNAFFECTED or values.isdisjoint(op.operands):
                return None
            case "py.add" | "py.sub":
                tangent = b.emit(op.kind, dx, dy)
            case "py.neg":
                tangent = b.emit("py.neg", dx)
            case "py.mul":
                tangent = b.emit("py.add", b.emit("py.mul", dx, y), b.emit("py.mul", x, dy))
            case "py.div":
                change = b.emit("py.mul", b.emit("py.div", x, y), dy)
                tangent = b.emit("py.div", b.emit("py.sub", dx, change), y)
            case "py.pow" if y not in values:
                slope = b.emit("py.mul", y, b.emit("py.pow", x, b.emit("py.sub", y, 1)))
                tangent = b.emit("py.mul", slope, dx)
            case "py.call" if (name := getattr(x.owner, "attribute", None)) in SLOPES:
                tangent = b.emit("py.mul", b.emit("py.call", SLOPES[name], y), dy)
            case _:
                raise NotImplementedError(f"no derivative for {op.kind} on line {op.line}")
        tangents[op.result] = tangent
        return None

    return model.transform(rule).to_function()


def swing(out, friction, steps):
    rows, columns = out.shape
    for y in range(rows):
        for x in range(columns):
            angle, speed = 12 * x / columns - 6, 8 * y / rows - 4
            for _ in range(steps):
                speed -= 0.02 * (math.sin(angle) + friction * speed)
                angle += 0.02 * speed
            out[y, x] = angle


sensitivity = liftgpu.parallel_loop(("y", "x"))(differentiate(swing, "friction"))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=768, help="pendulums along each side")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("-o", "--output", default="differentiate.png")
    args = parser.parse_args(argv)

    sensitivity(slopes := np.empty((args.size, args.size)), 0.15, args.steps)
    print(sensitivity.last_report)

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    scale = {"norm": "asinh", "vmin": -300, "vmax": 300, "cmap": "RdBu_r"}
    image = axes.imshow(slopes, origin="lower", extent=(-6, 6, -4, 4), **scale)
    axes.set(xlabel="Angle at release", ylabel="Speed at release")
    figure.colorbar(image, label="d (final angle) / d (friction)")
    figure.savefig(args.output)
    return slopes


if __name__ == "__main__":
    main()
