"""ComfyUI's entry point, for a copy of this repository in its `custom_nodes` folder."""

import sys
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("src")))

if __name__ == "bentwood":  # Python started beside the copy, and took it for the library
    del sys.modules[__name__]
    import_module(__name__)


def __getattr__(name: str) -> object:
    if name not in ("NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS", "WEB_DIRECTORY"):
        raise AttributeError(name)
    return getattr(import_module("bentwood.nodes"), name)
