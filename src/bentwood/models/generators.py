"""Load a generator: the built-in one, a lightweight GAN, a StyleGAN2, or a user's factory."""

import pkgutil
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bentwood.core.devices import choose_device
from bentwood.core.errors import InputError, first_line
from bentwood.models import BUILTIN, DEFAULT_GENERATOR, WEIGHTS
from bentwood.models.generator import Generator
from bentwood.models.lightweight_gan import from_checkpoint
from bentwood.models.loading import loading
from bentwood.models.stylegan2_files import Styles, read_stylegan2
from bentwood.models.torch_files import read_torch

CHECKPOINT = "model.pt"


def load_generator(
    name: str | Path = DEFAULT_GENERATOR,
    *,
    device: str | None = None,
    truncation: float | None = None,
    label: int | None = None,
) -> Generator:
    """`load_generator("ffhq.pkl", truncation=0.7)`. `"builtin"` needs no download.

    Args:
        name: a lightweight GAN's hub name, folder or file, or a StyleGAN2 .pkl file.
        device: by default CUDA, then MPS, then the CPU.
        truncation: StyleGAN2's psi. 1, the default, is none, and 0 gives the average image.
        label: a conditional StyleGAN2's class. By default, each seed picks one.
    """
    where, name = choose_device(device), str(name)
    if Path(name).suffix.lower() == ".pkl":
        with loading("generator", name, "a StyleGAN2 pickle") as source:
            mapping, synthesis = read_stylegan2(Path(source))
        styles = Styles(mapping, 1 if truncation is None else truncation, label)
        settings = {"truncation": float(styles.truncation), "label": label}
        return Generator(synthesis.to(where), styles, (-1, 1), Path(name).name, name, settings)
    if truncation is not None or label is not None:
        raise InputError("truncation and label are for a StyleGAN2 .pkl file; drop them.")
    wanted = str(WEIGHTS / "butterflies.safetensors") if name == BUILTIN else name
    others = f"a lightweight-GAN checkpoint, a StyleGAN2 .pkl file or {BUILTIN!r}"
    with loading("generator", wanted, others, CHECKPOINT) as source:
        file = Path(source if Path(source).exists() else hf_hub_download(source, CHECKPOINT))
        file = file / CHECKPOINT if file.is_dir() else file
        if file.suffix.lower() == ".safetensors":
            network = from_checkpoint(load_file(file))
        else:
            network = from_checkpoint(read_torch(file))
    network.to(where)
    return Generator(network, lambda n: torch.randn(n, network.latent), (0, 1), name, name)


def run_factory(factory: str, *, device: str | None = None) -> Generator:
    """Call `file.py:function` or `package.module:function`, which returns a Generator."""
    where = choose_device(device)
    source, _, function = factory.rpartition(":")
    if not source:
        raise InputError(f"{factory!r} is not a factory; write file.py:function.")
    file = Path(source).expanduser() if source.endswith(".py") else None
    sys.path.insert(0, str(file.resolve().parent if file else Path.cwd()))
    try:
        make = runpy.run_path(str(file))[function] if file else pkgutil.resolve_name(factory)
        generator = make()
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The factory {factory} failed ({type(error).__name__}: {first_line(error)[:200]}); "
            "check its name, and that it runs with no arguments."
        ) from error
    if not isinstance(generator, Generator):
        raise InputError(
            f"The factory {factory} returned a {type(generator).__name__}; "
            "return bentwood.Generator(module, latents=..., output_range=...)."
        )
    generator.module.to(where)
    return replace(generator, name=generator.name or factory)
