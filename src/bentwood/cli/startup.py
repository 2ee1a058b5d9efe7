"""Settings of the whole process, which a command may make and a library may not."""

import gc
import io
import os
import sys
from contextlib import suppress

from bentwood.core.messages import quiet_libraries

_WRITERS = io.BufferedWriter, io.BufferedRandom


def prepare_process() -> None:
    """Call it before torch is imported."""
    quiet_libraries()
    # Waiting threads spin so long by default that a small model is twenty times slower once
    # another program takes a core. With no spin at all, it is three times slower when none does.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Importing torch and diffusers makes a million lasting objects. Without this, Python would
    # search them all for garbage several times on the way in.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)


def skip_teardown(status: int) -> None:
    """As the last exit handler, it saves the second that Python takes to free torch's modules.

    Not if a file is still open, such as the log of a user's method: only teardown finishes that.
    """
    if "torch" not in sys.modules:
        return
    gc.unfreeze()
    with suppress(OSError, ValueError):  # a closed pipe, or a writer that is on no file
        writers = (each for each in gc.get_objects() if type(each) in _WRITERS)
        if all(each.closed or each.fileno() <= 2 for each in writers):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
