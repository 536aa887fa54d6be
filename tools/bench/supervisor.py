"""Runs work in a child process, and goes on in a new one after a kernel hangs or faults.

Either leaves a CUDA context useless. The parent must not have used CUDA or PyTorch's threads.
"""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

# Seconds for a step that may load libraries from a cold disk.
LONG_PATIENCE = 120.0
PRINTED_ERROR_LENGTH = 400
DIED = "the process died"

Record = dict[str, Any]


class StepError(Exception):
    """A step failed, and that has been printed."""


def _print_failure(label: str, reason: str) -> None:
    print(f"FAILED {label}: {' '.join(reason.split())[:PRINTED_ERROR_LENGTH]}", flush=True)


def _device_is_usable() -> bool:
    if not torch.cuda.is_initialized():
        return True
    try:
        # A capture that failed leaves the random generator unusable.
        torch.rand(1, device="cuda")
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


class Worker:
    """The child's side."""

    def __init__(self, parent: Connection, fatal: dict[str, str]) -> None:
        self._parent = parent
        self._fatal = fatal
        self._steps = [("start-up", LONG_PATIENCE)]

    def report(self, record: Record) -> None:
        self._parent.send(("record", record))

    @contextlib.contextmanager
    def step(self, label: str, patience: float = LONG_PATIENCE) -> Iterator[None]:
        """Raises StepError for any failure, and at once if the step has ended an earlier child."""
        if label in self._fatal:
            raise StepError(f"{label}: {self._fatal[label]}")
        self._steps.append((label, patience))
        self._parent.send(("step", self._steps[-1]))
        try:
            yield
        except StepError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            if not _device_is_usable():
                self._parent.send(("fault", reason))
                os._exit(1)
            _print_failure(label, reason)
            raise StepError(f"{label}: {reason}") from None
        finally:
            self._steps.pop()
            self._parent.send(("step", self._steps[-1]))


def _follow(child: Connection, receive: Callable[[Record], None]) -> tuple[str, str] | None:
    """Gives the step at which the child was lost and why, or None once it is done."""
    label, patience = "start-up", LONG_PATIENCE
    while child.poll(patience):
        try:
            kind, content = child.recv()
        except EOFError:
            return label, DIED
        if kind == "step":
            label, patience = content
        elif kind == "record":
            receive(content)
        else:
            return (label, content) if kind == "fault" else None
    return label, f"no end after {patience:.0f} s"


def supervise(
    work: Callable[[Worker], None], receive: Callable[[Record], None], restarts: int
) -> bool:
    """Says whether the work came to its end. A new child sees what `receive` has stored."""
    fatal: dict[str, str] = {}

    def run(parent: Connection) -> None:
        work(Worker(parent, fatal))
        parent.send(("done", None))

    for _ in range(restarts + 1):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=run, args=(writer,))
        child.start()
        writer.close()
        try:
            loss = _follow(reader, receive)
            if loss is None or loss[1] == DIED:
                # Lets a profiler write its report, and keeps the exit code.
                child.join(LONG_PATIENCE)
            if loss is None:
                return True
        finally:
            child.kill()
            child.join()
        label, reason = loss
        if reason == DIED:
            reason += f" with exit code {child.exitcode}"
        _print_failure(label, reason)
        if label == "start-up":
            break
        fatal[label] = reason
    return False
