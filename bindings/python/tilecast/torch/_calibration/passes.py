"""Forward passes that pause before each layer, so that all batches cross the model in step.

Models give their layers masks, positions and each other's results in ways of their own. So the
model's own forward() runs for each batch, in a thread that serves as a coroutine: only one runs
at a time, and the layers themselves run in the caller's.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from .layers import LayeredModel


class Call(NamedTuple):
    layer: str
    forward: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        """Can be repeated, though a layer may add to its input in place."""
        args = (each.clone() if isinstance(each, Tensor) else each for each in self.args[:1])
        return self.forward(*args, *self.args[1:], **self.kwargs)


class _Stop(BaseException):
    """Unwinds a pass that is of no more use."""


class Pass(Thread):
    def __init__(self, forward: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._forward = forward
        self._calls: SimpleQueue[Call | Exception | None] = SimpleQueue()
        self._results: SimpleQueue[Any] = SimpleQueue()
        self._call: Call | None = None

    @property
    def layer(self) -> str | None:
        """The one that it waits before; None once it has ended."""
        return None if self._call is None else self._call.layer

    def begin(self) -> None:
        self.start()
        self._await_call()

    def rehearse(self) -> None:
        """Runs the layer, and drops the result."""
        assert self._call is not None
        self._call.run()

    def advance(self) -> None:
        """Runs the layer, and the model up to its next."""
        assert self._call is not None
        self._results.put(self._call.run())
        self._await_call()

    def end(self) -> None:
        self._results.put(_Stop)
        if self.is_alive():
            self.join()

    def _await_call(self) -> None:
        self._call = None
        if isinstance(found := self._calls.get(), Exception):
            raise found
        self._call = found

    def run(self) -> None:
        try:
            with contextlib.suppress(_Stop), torch.no_grad():
                self._forward()
        except Exception as error:  # For the caller's thread to raise.
            self._calls.put(error)
        finally:
            self._calls.put(None)

    def pause(self, call: Call) -> Any:
        self._calls.put(call)
        if (result := self._results.get()) is _Stop:
            raise _Stop
        return result


@contextlib.contextmanager
def passes_over(layered: LayeredModel, batches: Sequence[Tensor]) -> Iterator[list[Pass]]:
    """Each has yet to begin, and ends at the output head. The model then serves no other use."""
    model = layered.model
    for name, layer in layered.layers.items():
        layer.forward = functools.partial(_pause, name, layer.forward)
    if layered.head is not None:
        layered.head.forward = _stop
    inputs = ["input_ids", *["decoder_input_ids"] * model.config.is_encoder_decoder]
    passes = [
        Pass(functools.partial(model, **dict.fromkeys(inputs, batch), use_cache=False))
        for batch in batches
    ]
    try:
        yield passes
    finally:
        for each in passes:
            each.end()


def _pause(layer: str, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call, thread = Call(layer, forward, args, kwargs), current_thread()
    return thread.pause(call) if isinstance(thread, Pass) else call.run()


def _stop(*args: Any, **kwargs: Any) -> NoReturn:
    raise _Stop
