"""The nodes that guide, place objects and read their regions."""

from typing import Any

import comfy.utils
import folder_paths
import numpy as np
import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.detection.outlines import outlines
from bentwood.guidance.report import Report
from bentwood.guidance.request import Request
from bentwood.hosts.comfyui import guide as host
from bentwood.hosts.comfyui.builtin import load_small
from bentwood.hosts.comfyui.loras import read_lora
from bentwood.hosts.comfyui.steering import guide_of, guided, with_lora
from bentwood.hosts.comfyui.tokens import readable
from bentwood.media.images import to_images
from bentwood.models import BUILTIN, SHIPPED_LORAS, lora_file
from bentwood.models.card import FOLDER, builtin_card
from bentwood.nodes.node import GUIDED, OBJECT, Node, field, number, shown
from bentwood.workflows.explain import explain

Places = dict[str, Any]
PLACES = field("BENTWOOD_PLACES", "Where objects go, from Object Box and Object Mask.")
_CARD = builtin_card()


class BuiltinModel(Node):
    """A small model that needs no download. Sample it from the latent that it gives."""

    TITLE, RETURN_TYPES = "Built-in Model", ("MODEL", "CLIP", "VAE", "LATENT")
    DESCRIPTION = f"Its things: {', '.join(_CARD.things)}. Its colours: {', '.join(_CARD.colours)}."

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        count = field("INT", "How many images the latent holds.", default=1, min=1, max=4096)
        return {"required": {"batch_size": count}}

    def run(self, batch_size: int) -> tuple[Any, ...]:
        model, clip, vae = load_small(FOLDER, folder_paths.get_folder_paths("embeddings"))
        side = model.model.model_config.sample_size
        return (
            model,
            clip,
            vae,
            {"samples": torch.zeros(batch_size, vae.latent_channels, side, side)},
        )


class Guide(Node):
    """Keeps the prompt's objects apart. Use it in place of the positive CLIP Text Encode, and
    give both its model and its conditioning to the sampler."""

    TITLE, RETURN_TYPES = "Guide", ("MODEL", "CONDITIONING", "STRING")
    RETURN_NAMES = "model", "positive", "objects"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        text = {"multiline": True, "default": ""}
        objects = "Only to correct what it finds: one phrase of the prompt on each line."
        required = {
            "model": field("MODEL", "The model to guide."),
            "clip": field("CLIP", "Its text encoder."),
            "prompt": field("STRING", "As for CLIP Text Encode.", dynamicPrompts=True, **text),
            "strength": number("0 gives the stock image.", 1, 0, 1),
            "objects": field("STRING", objects, placeholder="objects (optional)", **text),
        }
        return {"required": required, "optional": {"places": PLACES}}

    def run(
        self,
        model: Any,
        clip: Any,
        prompt: str,
        strength: float = 1,
        objects: str = "",
        places: Places | None = None,
    ) -> dict[str, Any]:
        names = [readable(line).strip() for line in objects.splitlines() if line.strip()]
        request = Request(names or None, places or {}, strength=strength, watch=True)
        guide = host.Guide.encoded(model, clip, prompt, request)
        plan = guide.plan()
        found = [obj.text for obj in plan.objects]
        lines = [f"Objects: {' | '.join(found) or 'none'}", plan.idle, *plan.notes]
        outputs = guided(model, guide), guide.conditioning, "\n".join(found)
        return shown("\n".join(filter(None, lines)), *outputs)


def _with_place(places: Places | None, key: str, place: Any) -> tuple[Places]:
    if not (key := readable(key).strip()):
        raise InputError("No object is named; type a noun or a phrase of the prompt.")
    if key in (places or {}):
        raise InputError(f"{key!r} has two places; give it one.")
    return ({**(places or {}), key: place},)


class ObjectBox(Node):
    """Puts one object in a box, in fractions of the image. Chain several, and end at a Guide."""

    TITLE, RETURN_TYPES, RETURN_NAMES = "Object Box", ("BENTWOOD_PLACES",), ("places",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        edges = {"left": 0, "top": 0, "right": 0.5, "bottom": 1}
        box = {name: number(f"The box's {name} edge.", at, 0, 1) for name, at in edges.items()}
        return {"required": {"object": OBJECT, **box}, "optional": {"places": PLACES}}

    def run(self, object: str, places: Places | None = None, **edges: float) -> tuple[Places]:
        box = tuple(edges[name] for name in ("left", "top", "right", "bottom"))
        return _with_place(places, object, box)


class ObjectMask(Node):
    """Puts one object in the white of a mask. Chain several, and end at a Guide."""

    TITLE, RETURN_TYPES, RETURN_NAMES = "Object Mask", ("BENTWOOD_PLACES",), ("places",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        mask = field("MASK", "One mask, for every image of the batch.")
        return {"required": {"mask": mask, "object": OBJECT}, "optional": {"places": PLACES}}

    def run(self, mask: Tensor, object: str, places: Places | None = None) -> tuple[Places]:
        if len(masks := mask.reshape(-1, *mask.shape[-2:])) > 1:
            raise InputError(f"{object!r} has {len(masks)} masks; give it one.")
        return _with_place(places, object, masks[0].clamp(0, 1))


class ObjectLoRA(Node):
    """Keeps a LoRA to one object of a Guide's prompt: to its region, and to its words. Chain one
    for each character, and give the last one's model to the sampler."""

    TITLE, RETURN_TYPES = "Object LoRA", ("MODEL",)
    SHIPPED = tuple(f"{BUILTIN}:{name}" for name in SHIPPED_LORAS)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        files = [*folder_paths.get_filename_list("loras"), *cls.SHIPPED]
        required = {
            "model": GUIDED,
            "lora": field(files, "A LoRA or DoRA. The built-in ones fit the built-in model."),
            "object": OBJECT,
            "strength_model": number("In the object's region.", 1, -100, 100),
            "strength_clip": number("On the object's words.", 1, -100, 100),
        }
        return {"required": required}

    def run(
        self,
        model: Any,
        lora: str,
        object: str,
        strength_model: float = 1,
        strength_clip: float = 1,
    ) -> tuple[Any]:
        shipped = lora in self.SHIPPED
        file = lora_file(lora) if shipped else folder_paths.get_full_path_or_raise("loras", lora)
        tensors = comfy.utils.load_torch_file(str(file), safe_load=True)
        read = read_lora(model, guide_of(model), lora, tensors, (strength_model, strength_clip))
        return (with_lora(model, readable(object).strip(), read),)


def _outcome(report: Report) -> str:
    return " ".join([report.reason or "Guided.", *report.notes])


class Regions(Node):
    """Where each object ended up: masks that follow the image's edges, for detailers and
    inpainting, and a sheet of the attention maps that they came from."""

    TITLE, RETURN_TYPES = "Regions", ("MASK", "IMAGE", "STRING")
    RETURN_NAMES = "masks", "maps", "report"
    OUTPUT_TOOLTIPS = (
        "For each image in turn, the named object's mask, or else every object's.",
        "A sheet for each image.",
        "A line for each image.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        required = {
            "model": GUIDED,
            "latent": field("LATENT", "Straight from the guided sampler."),
            "images": field("IMAGE", "That latent, decoded. The masks get their size."),
            "object": field("STRING", "A noun or a phrase; leave it empty for all.", default=""),
        }
        return {"required": required}

    def run(self, model: Any, latent: Any, images: Tensor, object: str = "") -> dict[str, Any]:
        guide, colours = guide_of(model), images[..., :3].movedim(-1, 1)
        if len(images) != len(latent["samples"]):
            raise InputError("The latent and the images differ in number; decode that very latent.")
        reports = [guide.report(one) for one in latent["samples"].split(1)]
        chosen = guide.indices(readable(object).strip())
        masks = [
            torch.zeros(len(chosen), *image.shape[1:])
            if report.masks is None
            else outlines(report.masks, image)[chosen]
            for report, image in zip(reports, colours, strict=True)
        ]
        sheets = [np.array(sheet) for sheet in map(explain, reports, to_images(colours))]
        text = "\n".join(map(_outcome, reports))
        return shown(text, torch.cat(masks), torch.from_numpy(np.stack(sheets)) / 255, text)


NODES = BuiltinModel, Guide, ObjectBox, ObjectMask, ObjectLoRA, Regions
