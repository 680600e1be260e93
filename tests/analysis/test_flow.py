import random

import networkx as nx
import pytest

from liftgpu.analysis.cfg.flow import Flow


@pytest.mark.parametrize("size", [1, 2, 5, 12, 40])
def test_order_dominators_and_reach_are_those_of_networkx(size):
    draw = random.Random(size)
    for _ in range(100):
        edges = {n: draw.choices(range(size), k=draw.choice([0, 1, 2, 2, 3])) for n in range(size)}
        flow, graph = Flow(edges, 0), nx.DiGraph(edges)
        assert flow.order[::-1] == list(nx.dfs_postorder_nodes(graph, 0))
        assert flow.dominator | {0: 0} == nx.immediate_dominators(graph, 0) | {0: 0}
        last = flow.order[-1]
        assert flow.reaching({last}) == {last} | nx.ancestors(graph, last) & set(flow.order)


def test_a_long_chain_needs_no_deep_stack():
    flow = Flow({n: [(n + 1) % 5000] for n in range(5000)}, 0)
    assert flow.natural_loops() == {0: frozenset(range(5000))}
