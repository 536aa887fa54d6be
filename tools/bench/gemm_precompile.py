"""Compiles kernels side by side, without running them."""

import ctypes
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

STREAM_NON_BLOCKING = 1
CAPTURE_RELAXED = 2


class Launchable(Protocol):
    def launch(self, index: int, stream: int | None = None) -> None: ...


class _Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._context = ctypes.c_void_p()
        self._call("cuCtxGetCurrent", ctypes.byref(self._context))

    def capture_and_drop(self, product: Launchable) -> None:
        """PyTorch's graphs cannot be captured by several threads at once."""
        stream, graph = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuCtxSetCurrent", self._context)
        self._call("cuStreamCreate", ctypes.byref(stream), STREAM_NON_BLOCKING)
        self._call("cuStreamBeginCapture_v2", stream, CAPTURE_RELAXED)
        try:
            product.launch(0, stream.value)
        finally:
            if self._library.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0:
                self._call("cuGraphDestroy", graph)
            self._call("cuStreamDestroy_v2", stream)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")


def precompile(products: Iterable[Launchable]) -> str:
    """Only saves time, and says what it did.

    A kernel that fails here fails again when it is measured. None runs, so that one which hangs
    does so where it can be named.
    """
    driver = _Driver()
    with ThreadPoolExecutor(max_workers=os.cpu_count()) as threads:
        builds = [threads.submit(driver.capture_and_drop, each) for each in products]
    errors = [error for build in builds if (error := build.exception())]
    failures = f" ({len(errors)} failed, the first with: {errors[0]!s:.300})" if errors else ""
    return f"{len(builds)} kernels{failures}"
