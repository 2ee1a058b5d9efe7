"""The nodes that load, apply and train bends."""

from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.utils
import folder_paths
import torch
from torch import Tensor
from transformers.utils import logging

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.material import SCALES
from bentwood.core.errors import UnsupportedError
from bentwood.hosts.comfyui import bends as host
from bentwood.hosts.comfyui.decoder import VaeDecoder
from bentwood.hosts.comfyui.tokens import readable
from bentwood.hosts.diffusers.autoencoder import SIDE
from bentwood.media.images import LONGEST_SIDE
from bentwood.models import DEFAULT_CRITIC, SCENE_BENDS
from bentwood.nodes.node import GUIDED, OBJECT, Node, field, number, shown

FOLDER = "bends"
SHIPPED = [f"builtin:{name}" for name in SCENE_BENDS]
for _root in (folder_paths.models_dir, folder_paths.get_output_directory()):
    folder_paths.add_model_folder_path(FOLDER, str(Path(_root, FOLDER)))

BEND = field("BENTWOOD_BEND", "From Load Bend or Train Bend.")
CONTROLS = {
    "strength": number("0 is unbent, and 1 is as trained.", 1, -10, 10),
    "force": field("BOOLEAN", "Use it on a fine-tune or a quantised copy.", default=False),
}


def _source(name: str) -> str:
    return name if name in SHIPPED else folder_paths.get_full_path_or_raise(FOLDER, name)


class LoadBend(Node):
    """Opens a bend in models/bends or output/bends. The built-in ones fit the built-in model."""

    TITLE, RETURN_TYPES, RETURN_NAMES = "Load Bend", ("BENTWOOD_BEND",), ("bend",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        files = [f for f in folder_paths.get_filename_list(FOLDER) if f.endswith(".safetensors")]
        return {"required": {"name": field([*files, *SHIPPED], "The bend's file.")}}

    @classmethod
    def IS_CHANGED(cls, name: str) -> int:
        """A training that goes on writes the same file again."""
        return 0 if name in SHIPPED else Path(_source(name)).stat().st_mtime_ns

    def run(self, name: str) -> tuple[Bend]:
        return (load_bend(_source(name)),)


class BendVAE(Node):
    """A VAE that bends whatever it decodes. It takes a decoder's bend."""

    TITLE, RETURN_TYPES = "Bend VAE", ("VAE",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"vae": field("VAE", "The bend's own."), "bend": BEND, **CONTROLS}}

    def run(self, vae: Any, bend: Bend, strength: float = 1, force: bool = False) -> tuple[Any]:
        return (host.bent_vae(vae, bend.adjusted(strength), force),)


class BendModel(Node):
    """A model that bends the whole image as it samples. It takes a denoiser's bend."""

    TITLE, RETURN_TYPES = "Bend Model", ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"model": field("MODEL", "The bend's own."), "bend": BEND, **CONTROLS}}

    def run(self, model: Any, bend: Bend, strength: float = 1, force: bool = False) -> tuple[Any]:
        return (host.bent_model(model, bend.adjusted(strength), force),)


class BendImage(Node):
    """Bends any images, such as photographs, at their own size. It takes a decoder's bend."""

    TITLE, RETURN_TYPES = "Bend Image", ("IMAGE",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        images, vae = field("IMAGE", "The images to bend."), field("VAE", "The bend's own.")
        about = "The longest side at which the change is worked out; less is faster and softer."
        resolution = field("INT", about, default=LONGEST_SIDE, min=32, max=4096)
        required = {
            "images": images,
            "vae": vae,
            "bend": BEND,
            **CONTROLS,
            "resolution": resolution,
        }
        optional = {
            "mask": field("MASK", "Bend only its white."),
            "scale": number("The size of a material's panes, strokes and grain.", 1, *SCALES),
        }
        return {"required": required, "optional": optional}

    def run(
        self,
        images: Tensor,
        vae: Any,
        bend: Bend,
        strength: float = 1,
        force: bool = False,
        resolution: int = LONGEST_SIDE,
        mask: Tensor | None = None,
        scale: float = 1,
    ) -> tuple[Tensor]:
        bend = bend.adjusted(strength).scaled(scale)
        return (host.bent_images(vae, bend, images, mask, resolution, force),)


class ObjectBend(Node):
    """Bends one object of a Guide's prompt. Give its model to the sampler and its VAE to the
    decoder; chain both through further ones."""

    TITLE, RETURN_TYPES = "Object Bend", ("MODEL", "VAE")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        sockets = {"model": GUIDED, "vae": field("VAE", "The model's."), "bend": BEND}
        return {"required": {**sockets, "object": OBJECT, **CONTROLS}}

    def run(
        self,
        model: Any,
        vae: Any,
        bend: Bend,
        object: str,
        strength: float = 1,
        force: bool = False,
    ) -> tuple[Any, Any]:
        return host.bent_object(
            model, vae, bend.adjusted(strength), readable(object).strip(), force
        )


class TrainBend(Node):
    """Trains a decoder's bend toward a text, on your images, and saves it in output/bends. A
    training that was cancelled goes on when you queue it again."""

    TITLE, RETURN_TYPES, RETURN_NAMES = "Train Bend", ("BENTWOOD_BEND",), ("bend",)
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        critic = "A CLIP or SigLIP model's hub name or folder. A name downloads on first use."
        layer = "As `bentwood bend layers` names it; leave it empty for a suitable one."
        required = {
            "vae": field("VAE", "The VAE that the bend is for."),
            "images": field("IMAGE", "A few images like those that you will bend."),
            "prompt": field("STRING", "What to bend toward.", default="stained glass"),
            "steps": field("INT", "Training steps.", default=32, min=1, max=100_000),
            "size": field(
                "INT", "The side at which it sees each image.", default=SIDE, min=64, max=2048
            ),
            "seed": field("INT", "Its seed.", min=0, max=2**63 - 1, control_after_generate=False),
            "critic": field("STRING", critic, default=DEFAULT_CRITIC),
            "layer": field("STRING", layer, default=""),
        }
        return {"required": required}

    def run(self, vae: Any, images: Tensor, prompt: str, size: int, **options: Any) -> Any:
        if not (hasattr(torch.optim, "Muon") and hasattr(logging, "set_tqdm_hook")):
            raise UnsupportedError(
                "Training needs torch 2.9 and transformers 5.15, or newer; update ComfyUI's, or "
                "train with `bentwood bend train` and load the file here."
            )
        from bentwood.workflows.train_bend import bend_name, train_bend

        bar, options["layer"] = comfy.utils.ProgressBar(options["steps"]), options["layer"] or None

        def on_step(progress: Any) -> None:
            comfy.model_management.throw_exception_if_processing_interrupted()
            bar.update_absolute(progress.done)

        comfy.model_management.unload_all_models()  # ComfyUI does not know what training needs
        with torch.inference_mode(False):
            decoder = VaeDecoder(host.decoding_of(vae).vae, images, size)
            options["dtype"] = (
                "bf16" if comfy.model_management.should_use_bf16(vae.device) else "fp32"
            )
            name = Path(FOLDER, bend_name(decoder, prompt, options))
            file = folder_paths.get_output_directory() / name
            bend = train_bend(decoder, prompt, checkpoint=file, on_step=on_step, **options)
        return shown(f"Saved as {name.as_posix()} in the output folder.", bend)


NODES = LoadBend, BendVAE, BendModel, BendImage, ObjectBend, TrainBend
