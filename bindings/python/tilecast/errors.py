"""The exceptions, one for each status of the C API."""


class Error(Exception):
    """The base of them all. Raised as it is only for a fault in tilecast."""


class InvalidArgumentError(Error, ValueError):
    """A value, shape, dtype, address or device is wrong. Nothing was launched or changed."""


class UnsupportedError(Error, RuntimeError):
    """The request is well formed, but tilecast or the card cannot do it."""


class UnavailableError(Error, RuntimeError):
    """The driver, a GPU, NVRTC or the emulator's compiler is missing or unusable."""


class CompilationError(Error, RuntimeError):
    """A kernel did not compile."""


class DeviceError(Error, RuntimeError):
    """The driver reported a failure."""


class OutOfMemoryError(Error, MemoryError):
    """tilecast could not allocate memory of its own."""


class FileError(Error, OSError):
    """A file cannot be read or written, is damaged, or comes from a later release."""


def _class_of(status: int) -> type[Error]:
    """Tells the native module what to raise for a `tilecast_status`."""
    classes: dict[int, type[Error]] = {
        1: InvalidArgumentError,
        3: UnsupportedError,
        4: UnavailableError,
        5: CompilationError,
        6: DeviceError,
        7: OutOfMemoryError,
        9: FileError,
    }
    return classes.get(status, Error)
