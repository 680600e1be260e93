"""The expert as a contender. Between calls on the same arrays it keeps its plan and its memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.peers.expert import plans
from bench.peers.expert.pipeline import Card, Pipeline

_BY_VALUE_BYTES = 256  # a plan may hold the elements of an array of up to this size


def _identity(argument: Any) -> Any:
    if not isinstance(argument, np.ndarray):
        return argument
    return id(argument), argument.tobytes() if argument.nbytes <= _BY_VALUE_BYTES else None


class Expert:
    def __init__(self, name: str, card: Card) -> None:
        self._bands = getattr(plans, name)
        self._card = card
        self._arguments: tuple[Any, ...] = ()  # held, so that no other array gets one of their ids
        self._kept: tuple[list[Any], Pipeline] | None = None

    def run(self, *arguments: Any) -> Any:
        key = list(map(_identity, arguments))
        if not self._kept or self._kept[0] != key:
            self._arguments = arguments
            self._kept = key, Pipeline(self._card, self._bands(plans.in_bands, *arguments))
        return self._kept[1].run()

    def resident(self, *arguments: Any) -> tuple[Any, Iterator[float]]:
        """Run the program in one band. With its value come the times of its kernels alone."""
        from bench.peers.cuda_c import device_seconds
        from liftgpu.runtime.devices import registry

        pipeline = Pipeline(self._card, self._bands(plans.whole, *arguments))

        def again() -> Iterator[float]:
            while True:
                with registry.find("cuda").active():
                    seconds = device_seconds([pipeline.launch])
                yield seconds

        return pipeline.run(), again()
