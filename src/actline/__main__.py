"""The process that `actline` and `python -m actline` start."""

import gc
import sys
import threading


def program() -> int:
    # Imports make many objects and no garbage. Searching those as they come, and again on
    # exit, would take a quarter of a short command's time.
    gc.disable()
    resume = threading.Timer(1.0, gc.enable)
    resume.daemon = True
    resume.start()

    from actline.cli.main import main

    status = main()
    if "triton" not in sys.modules:  # which would report its uncollected objects as leaks
        gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(program())
