"""A model in Graphviz's language."""

from __future__ import annotations

from collections.abc import Iterator

from liftgpu.models.control import Control
from liftgpu.models.text.writer import Writer
from liftgpu.models.views import Block, Body

_MAX_LABEL = 60


def draw(name: str, body: Body, control: Control) -> str:
    """A box holds each block. Black arrows are control, and dashed blue ones are values."""
    writer, numbers = Writer(), control.numbers

    def cluster(block: Block, indent: str) -> Iterator[str]:
        heading = [writer.label(block.label)] if block.label else []
        heading.append(f"({writer.values(x._value for x in block.parameters)})")
        yield f"{indent}subgraph cluster_{numbers[block]} {{"
        yield f"{indent}  n{numbers[block]} [label={_quoted(' '.join(heading))}, shape=oval];"
        for op in block.operations:
            yield f"{indent}  n{numbers[op]} [label={_quoted(writer.head(op._op))}];"
            for inner in (x for nested in op.bodies for x in nested.blocks):
                yield from cluster(inner, indent + "  ")
        yield f"{indent}}}"

    lines = [
        f"digraph {_quoted(name)} {{",
        '  graph [color=gray, style=rounded]; node [shape=box, fontname="monospace"];',
        *(line for block in body.blocks for line in cluster(block, "  ")),
    ]
    for place, onward in control.edges.items():
        lines += (f"  n{numbers[place]} -> n{numbers[other]};" for other in onward)
    for op in body.walk():
        for owner in dict.fromkeys(x.owner for x in op.operands if x.owner):
            style = "style=dashed, color=steelblue, constraint=false"
            lines.append(f"  n{numbers[owner]} -> n{numbers[op]} [{style}];")
    return "\n".join([*lines, "}"]) + "\n"


def _quoted(text: str) -> str:
    text = text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 3] + "..."
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
