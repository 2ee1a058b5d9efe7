"""A pipeline from a single file's parts, and from its base for the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch

from bentwood.core.errors import BentwoodError, InputError, first_line, memory_errors
from bentwood.core.files import under
from bentwood.core.messages import say
from bentwood.hosts.diffusers.checkpoint import Checkpoint, Weights
from bentwood.hosts.diffusers.layouts import diffusers_part, text_encoder
from bentwood.hosts.diffusers.pretrained import from_pretrained, part_classes

_PREFIXES = {
    "vae": ("first_stage_model.", "vae."),
    "text_encoder": (
        "cond_stage_model.transformer.",
        "cond_stage_model.model.",
        "conditioner.embedders.0.transformer.",
        "conditioner.embedders.0.model.",
        "text_encoders.clip_l.transformer.",
    ),
    "text_encoder_2": ("conditioner.embedders.1.model.", "text_encoders.clip_g.transformer."),
}
_T5 = ("text_encoders.t5xxl.transformer.",)
_LATENT_STATISTICS = ("scaling_factor", "shift_factor", "latents_mean", "latents_std")


@contextmanager
def _fitting(path: Path, part: str, base: str) -> Iterator[None]:
    try:
        with memory_errors():
            yield
    except BentwoodError:
        raise
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        remedy = "use the model's own" if part == "vae" else "name its model with --base"
        raise InputError(
            f"The {part} in {path} does not fit {base} ({first_line(error)[:160]}); {remedy}."
        ) from error


def _weights_of(checkpoint: Checkpoint, part: str, kind: str) -> Weights:
    if part in ("unet", "transformer"):
        return checkpoint.denoiser
    prefixes = _T5 if kind == "T5EncoderModel" else _PREFIXES.get(part, ())
    return next(filter(None, (under(prefix, checkpoint.weights) for prefix in prefixes)), {})


def parts_in(checkpoint: Checkpoint, base: str, dtype: torch.dtype, vae: bool) -> dict[str, Any]:
    """The parts that the file holds; its VAE only if `vae`."""
    classes, parts = {part: kind for part, kind in part_classes(base).items() if kind}, {}
    for part, kind in classes.items():
        if (weights := _weights_of(checkpoint, part, kind)) and (vae or part != "vae"):
            build: Callable[..., Any] = text_encoder if "text" in part else diffusers_part
            with _fitting(checkpoint.path, part, base):
                parts[part] = build(kind, weights, base, part, dtype)
    wanted = ["vae"] * vae + [part for part in classes if part.startswith("text_encoder")]
    if missing := [part for part in wanted if part not in parts]:
        say(f"Taking the {', '.join(missing)} for {checkpoint.path.name} from {base}.")
    # Single files have none, and diffusers' own loader adds none.
    return parts | {"safety_checker": None} if "safety_checker" in classes else parts


def load_vae(source: str, base: str, dtype: torch.dtype) -> Any:
    """A VAE for the base's latents, from a file, a folder, the hub, or another model's folder."""
    own_kind, path = part_classes(base)["vae"], Path(source)
    if path.is_file():
        checkpoint = Checkpoint.read(path)
        weights = _weights_of(checkpoint, "vae", own_kind) or checkpoint.weights
        with _fitting(path, "vae", base):
            return diffusers_part(own_kind, weights, base, "vae", dtype)
    source = str(path / "vae") if (path / "vae").is_dir() else source
    own = diffusers.AutoencoderKL.load_config(base, subfolder="vae")
    config = diffusers.AutoencoderKL.load_config(source)
    kind = str(config.get("_class_name"))
    if not kind.startswith("Autoencoder") or any(
        config.get(key) != own.get(key) for key in ("latent_channels", "z_dim")
    ):
        raise InputError(f"{source} is no VAE for the latents of {base}; use one of its family.")
    on_disk = {file.name.split(".")[1] for file in Path(source).glob("diffusion_pytorch_model.*")}
    variant = "fp16" if on_disk == {"fp16"} else None
    vae = from_pretrained(getattr(diffusers, kind), source, dtype, variant=variant)
    if kind == own_kind:  # the denoiser learned its latents at the scale of its own VAE
        vae.register_to_config(**{key: own[key] for key in _LATENT_STATISTICS if key in own})
    return vae
