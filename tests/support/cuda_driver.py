"""The emulated GPU with a native queue, over what the CUDA driver's manual says of its functions.

Nothing runs until the stream is waited for, so a missing wait shows in the results.
"""

import ctypes
import itertools
from collections import Counter
from ctypes import POINTER, c_int, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

from liftgpu.runtime.devices.nvidia.queue import FUNCTIONS, CudaQueue
from tests.support.emulated import Emulated

HANDLES = POINTER(c_void_p)


class KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", HANDLES),
        ("extra", HANDLES),
    )


def takes(*types):
    def typed(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *types)
        return method

    return typed


def unpacked(extra):
    assert (extra[0], extra[2], extra[4]) == (1, 2, None)
    return ctypes.string_at(extra[1], c_size_t.from_address(extra[3]).value)


class Driven(Emulated):
    has_native_queue = True

    def __init__(self):
        super().__init__()
        self.calls = Counter()
        self.failing = None  # the name of a function
        self.graphs = {}  # of both sorts, by their handles
        self._kernels = {}
        self._handles = itertools.count(1)
        self._stream = []
        self._callbacks = [self._callback(name) for name in FUNCTIONS]

    def _callback(self, name):
        def call(*arguments):
            self.calls[name] += 1
            return 719 if name == self.failing else getattr(self, name)(*arguments) or 0

        return getattr(self, name).signature(call)

    def native_queue(self):
        def unpack(launch):
            program, words, groups = launch
            self._kernels[id(program)] = program
            return id(program), 1, groups, words

        addresses = [ctypes.cast(x, c_void_p).value for x in self._callbacks]
        return CudaQueue(self, addresses, SimpleNamespace(handle=1), unpack)

    @takes(c_void_p, *[c_uint] * 7, c_void_p, HANDLES, HANDLES)
    def cuLaunchKernel(self, function, groups, *rest):
        launch = self._kernels[function], unpacked(rest[-1]), groups
        self._stream.append(lambda: self.run([launch]))

    @takes(c_void_p, c_uint, c_size_t, c_void_p)
    def cuMemsetD32Async(self, address, value, count, stream):
        self._stream.append(lambda: ctypes.memset(address, value, 4 * count))

    @takes(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        self._stream.append(lambda: ctypes.memmove(target, source, size))

    @takes(c_void_p)
    def cuStreamSynchronize(self, stream):
        work, self._stream = self._stream, []
        for action in work:
            action()

    def _new_graph(self, result, launches):
        result[0] = handle = next(self._handles)
        self.graphs[handle] = launches

    @takes(HANDLES, c_uint)
    def cuGraphCreate(self, result, flags):
        self._new_graph(result, [])

    @takes(HANDLES, c_void_p, HANDLES, c_size_t, POINTER(KernelNode))
    def cuGraphAddKernelNode(self, result, graph, dependencies, count, nodes):
        chain, node = self.graphs[graph], nodes[0]
        if dependencies[:count] != [len(chain)] * bool(chain):  # so nothing fixes their order
            return 1
        chain.append((self._kernels[node.function], unpacked(node.extra), node.grid[0]))
        result[0] = len(chain)
        return 0

    @takes(HANDLES, c_void_p, c_uint64)
    def cuGraphInstantiateWithFlags(self, result, graph, flags):
        self._new_graph(result, list(self.graphs[graph]))

    @takes(c_void_p)
    def cuGraphDestroy(self, graph):
        del self.graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    @takes(c_void_p, c_void_p)
    def cuGraphLaunch(self, executable, stream):
        launches = self.graphs[executable]
        self._stream.append(lambda: self.run(launches))
