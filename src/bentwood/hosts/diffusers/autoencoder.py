"""A VAE alone, for bending photographs with no diffusion model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bentwood.bending.stage import DECODER
from bentwood.core.devices import choose_device
from bentwood.core.errors import InputError, UnsupportedError, check_whole
from bentwood.core.files import digest
from bentwood.hosts.diffusers import vae as codec
from bentwood.media.images import Picture
from bentwood.media.samples import drawn_samples, read_samples
from bentwood.models import AUTOENCODER, BUILTIN, WEIGHTS
from bentwood.models.image_model import HEAVY_PIXELS, ImageModel
from bentwood.models.loading import loading

CLASSES = ("AutoencoderKL", "AutoencoderTiny", "AutoencoderDC", "AutoencoderKLFlux2")
CONFIGS = ("vae/config.json", "config.json")
STEM = "diffusion_pytorch_model"
TINY_FILES = ("*decoder.safetensors", "*decoder.pth", "tae*.safetensors")
SIDE = 256  # of the samples


@dataclass(frozen=True, eq=False, repr=False)
class Autoencoder(ImageModel):
    """Its images are its samples, encoded and decoded: one for each seed, in turn."""

    vae: Any
    name: str
    source: str
    photographs: Tensor | None = None  # (n, 3, height, width); by default, drawn shapes
    size: tuple[int, int] = (SIDE, SIDE)
    any_size = suits_materials = True

    def __post_init__(self) -> None:
        photographs = {} if self.photographs is None else {"": self.photographs}
        samples = digest(photographs) if photographs else "drawn"
        vars(self).update(
            module=nn.ModuleDict({"vae": self.vae}),
            heavy=self.size[0] * self.size[1] > HEAVY_PIXELS,
            settings={"samples": samples, "height": self.size[0], "width": self.size[1]},
        )

    def sampling(
        self, samples: Picture | Sequence[Picture] | None = None, **options: Any
    ) -> "Autoencoder":
        """The same VAE, with these photographs as its samples, or at another height and width."""
        size = options.pop("height", self.size[0]), options.pop("width", self.size[1])
        if options:
            raise InputError(f"An autoencoder takes a height and a width; drop {min(options)}.")
        for side in size:
            check_whole("A sample's side", side, self.stride, 1024)
            if side % self.stride:
                raise InputError(f"A side of {side} will not do; use a multiple of {self.stride}.")
        photographs = self.photographs if samples is None else read_samples(samples, size)
        return replace(self, photographs=photographs, size=size)

    @property
    def device(self) -> torch.device:
        return self.vae.device

    @property
    def part(self) -> nn.Module:
        return self.vae.decoder

    @property
    def stride(self) -> int:
        """A latent pixel's side."""
        config = self.vae.config
        return 2 ** (len(config.get("encoder_block_out_channels") or config.block_out_channels) - 1)

    def layer_for(self, name: str | None) -> str | None:
        return None if name == DECODER else name

    def offers(self, layer: str, output: Tensor) -> bool:
        return layer.startswith(f"{DECODER}.") and output.ndim == 4

    def encode(self, images: Tensor) -> Tensor:
        return codec.encode(self.vae, images.to(self.device))

    def decode(self, latents: Tensor) -> Tensor:
        return codec.decode(self.vae, latents)

    def filtered(self, images: Tensor) -> Tensor:
        """A VAE ships with no safety checker."""
        return images

    @cached_property
    def _latents(self) -> list[Tensor | None]:
        return [None] * len(self._samples)

    @cached_property
    def _samples(self) -> Tensor:
        return drawn_samples(self.size) if self.photographs is None else self.photographs

    def _latent(self, index: int) -> Tensor:
        if (latent := self._latents[index]) is None:
            latent = self._latents[index] = self.encode(self._samples[index, None] / 255)
        return latent

    def _sample(self, count: int) -> Tensor:
        first = torch.initial_seed()
        picks = [pick % len(self._samples) for pick in range(first, first + count)]
        return self.decode(torch.cat(list(map(self._latent, picks))))


def _load(source: str) -> Any:
    import diffusers
    from huggingface_hub import snapshot_download

    from bentwood.hosts.diffusers.vae_files import vae_from_file

    path, local = Path(source), Path(source).exists()
    if path.is_file() and not (path.stem == STEM and _configs(path.parent)):
        return vae_from_file(path)
    folder = path.parent if path.is_file() else path
    if not local:
        folder = Path(snapshot_download(source, allow_patterns=[*CONFIGS, *TINY_FILES]))
    if not (configs := _configs(folder)):
        files = next(filter(None, (sorted(folder.glob(name)) for name in TINY_FILES)), [])
        if len(files) != 1:
            raise InputError(f"{source} holds {len(files) or 'no'} autoencoders; name one's file.")
        return vae_from_file(files[0])
    if (kind := json.loads((folder / configs[0]).read_text()).get("_class_name")) not in CLASSES:
        raise UnsupportedError(f"{source} is a {kind!r}; name one of {', '.join(CLASSES)}.")
    stems = {file.stem for file in (folder / configs[0]).parent.iterdir()}
    return getattr(diffusers, kind).from_pretrained(
        folder if local else source,
        subfolder=configs[0].rpartition("/")[0] or None,
        variant="fp16" if STEM not in stems and f"{STEM}.fp16" in stems else None,
    )


def _configs(folder: Path) -> list[str]:
    return [name for name in CONFIGS if (folder / name).is_file()]


def load_autoencoder(name: str | Path = BUILTIN, *, device: str | None = None) -> Autoencoder:
    """`load_autoencoder("madebyollin/taesd")` gives what `bend_picture` and `train_bend` take.

    Args:
        name: a diffusers VAE's or pipeline's hub name, folder or file, or "builtin".
        device: by default CUDA, then MPS, then the CPU.
    """
    where, name = choose_device(device), str(name)
    wanted = str(WEIGHTS / "photographs") if name == BUILTIN else name
    with loading("autoencoder", wanted, f"a diffusers VAE or {BUILTIN!r}") as source:
        vae = _load(source).float().eval()
    return Autoencoder(vae.to(where), Path(name).name, f"{AUTOENCODER}{name}")
