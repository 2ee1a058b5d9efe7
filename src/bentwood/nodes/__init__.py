"""The ComfyUI nodes: a front end of `hosts.comfyui`. Only ComfyUI's own Python can import them."""

from pathlib import Path

from bentwood.nodes import bends, guiding

_NODES = (*guiding.NODES, *bends.NODES)
NODE_CLASS_MAPPINGS = {f"Bentwood{node.__name__}": node for node in _NODES}
NODE_DISPLAY_NAME_MAPPINGS = {
    name: f"{node.TITLE} (bentwood)" for name, node in NODE_CLASS_MAPPINGS.items()
}
WEB_DIRECTORY = str(Path(__file__).with_name("web"))
