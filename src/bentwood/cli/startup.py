"""Settings of the whole process, which a command may make and a library may not."""

import atexit
import gc
import os

from bentwood.core.messages import quiet_libraries


def prepare_process() -> None:
    """Call it before torch is imported."""
    quiet_libraries()
    # Waiting threads spin so long by default that a small model is twenty times slower once
    # another program takes a core. With no spin at all, it is three times slower when none does.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # Importing torch and diffusers makes a million lasting objects. Without this, Python would
    # search them all for garbage several times on the way in, and once more on the way out.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
