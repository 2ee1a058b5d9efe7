"""Load a generator: the built-in one, a lightweight-GAN checkpoint, or a user's factory."""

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

CHECKPOINT = "model.pt"


def load_generator(name: str | Path = DEFAULT_GENERATOR, *, device: str | None = None) -> Generator:
    """A lightweight GAN from a hub name, folder or file. `"builtin"` needs no download."""
    where, name = choose_device(device), str(name)
    wanted = str(WEIGHTS / "butterflies.safetensors") if name == BUILTIN else name
    others = f"a lightweight-GAN checkpoint or {BUILTIN!r}"
    with loading("generator", wanted, others, CHECKPOINT) as source:
        file = Path(source if Path(source).exists() else hf_hub_download(source, CHECKPOINT))
        file = file / CHECKPOINT if file.is_dir() else file
        if file.suffix.lower() == ".safetensors":
            network = from_checkpoint(load_file(file))
        else:
            network = from_checkpoint(torch.load(file, "cpu", weights_only=True))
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
