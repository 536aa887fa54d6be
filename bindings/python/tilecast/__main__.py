"""The `tilecast` command, which is a native program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, which the program would inherit.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # The program converts a model's folder by running this package.
    if not os.environ.get("TILECAST_PYTHON"):
        os.environ["TILECAST_PYTHON"] = sys.executable
    program = Path(__file__).parent / "bin" / "tilecast"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
