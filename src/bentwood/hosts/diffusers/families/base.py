"""What a family must tell. The defaults are those of a diffusion transformer."""

import inspect
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from bentwood.bending.stage import DECODER, part_name
from bentwood.core.errors import InputError
from bentwood.core.hooks import eager
from bentwood.detection.attention import Grid, Layers
from bentwood.detection.layer_choice import read_in_stack
from bentwood.hosts.diffusers import vae
from bentwood.models.image_model import TokenGrid
from bentwood.prompts.tokens import Segment

if TYPE_CHECKING:  # it brings SciPy, which a bend does not need
    from bentwood.guidance.object_masks import Stream

ATTENTIONS = ("attn", "attn2", "attention")  # a block's name for the one that sees the text
# diffusers checkpoints a decoder by whole stages, which takes a quarter more memory, and Sana's
# not at all.
DECODER_BLOCKS = ("ResnetBlock2D", "ResBlock", "EfficientViTBlock")
SINGLE_STREAM = ("single_transformer_blocks.", "layers.", "all_final_layer.")
TEXT_LAYERS = re.compile(r"add_._proj|to_add_out|context|txt_|cap_|caption_")

BLOCKED = "The model's safety checker blacked an image out."

Arguments = Mapping[str, Any]


class Family(ABC):
    name: ClassVar[str]
    denoiser_class: ClassVar[str]
    part: ClassVar[str] = "transformer"  # the pipeline's name for its denoiser
    joint: ClassVar[Literal["text first", "text last"] | None] = None
    stacks: ClassVar[tuple[str, ...]] = ("transformer_blocks", "single_transformer_blocks")
    merged: ClassVar[tuple[str, ...]] = ()  # stacks that return text and image as one sequence
    text: ClassVar[str] = "encoder_hidden_states"  # the denoiser's argument for the embeddings
    # Whether the pipeline repeats embeddings for each image, and takes given ones, by itself.
    bypasses_encode_prompt: ClassVar[bool] = False
    video_vae: ClassVar[bool] = False  # it takes an image as one frame
    unguided_scale: ClassVar[int] = 1  # the `guidance_scale` that needs no negative's pass
    takes_weights: ClassVar[bool] = False  # whether the commands apply weights and long prompts

    def __init__(self, pipe: Any) -> None:
        self.pipe, denoiser = pipe, getattr(pipe, self.part, None)
        self.denoiser: Any = getattr(denoiser, "_orig_mod", denoiser)  # in torch.compile's wrapper

    def fits(self) -> bool:
        """Whether the pipeline is of this family."""
        classes = [kind.__name__ for kind in type(self.denoiser).__mro__]
        known = self.denoiser_class in classes and hasattr(self.pipe, "encode_prompt")
        return known and bool(self.modules)

    def network(self, layer: str) -> nn.Module:
        """The decoder or the denoiser, whichever holds this layer."""
        if (name := part_name(layer)) not in (DECODER, self.part):
            raise InputError(
                f"{layer!r} is no layer of this pipeline; use a bend that was trained on it, "
                f"in a layer of '{DECODER}.' or '{self.part}.'."
            )
        return self.pipe.vae.decoder if name == DECODER else self.denoiser

    @property
    def tokenizer(self) -> Any:
        return self.pipe.tokenizer

    @abstractmethod
    def segments(self, given: Arguments, length: int) -> dict[str, Segment]:
        """Where each tokenizer's tokens lie, by the name of its text in `encode_prompt`."""

    @cached_property
    def blocks(self) -> dict[str, nn.Module]:
        """A transformer's, in the order in which they run."""
        stacks = ((stack, getattr(self.denoiser, stack, ())) for stack in self.stacks)
        return {f"{name}.{i}": block for name, stack in stacks for i, block in enumerate(stack)}

    @cached_property
    def layers(self) -> Layers:
        """Each block's joint or cross-attention."""
        names, read = [], []
        for name, block in self.blocks.items():
            stack, index = name.split(".")
            names.append(next(f"{name}.{own}" for own in ATTENTIONS if hasattr(block, own)))
            read += names[-1:] * (int(index) in read_in_stack(len(getattr(self.denoiser, stack))))
        return Layers(dict.fromkeys(names, 0), read, self.joint)

    def stream(self, layer: str) -> "Stream":
        """What the sequence of one of the denoiser's linear layers holds."""
        if self.joint and layer.startswith(SINGLE_STREAM):
            return "joint"
        crossing = not self.joint and layer.endswith(("attn2.to_k", "attn2.to_v"))
        return "text" if crossing or TEXT_LAYERS.search(layer) else "image"

    @cached_property
    def modules(self) -> dict[str, Any]:
        return {name: self.denoiser.get_submodule(name) for name in self.layers.levels}

    def read_by_trained(self) -> list[str]:
        return self.layers.read

    def shapes(self) -> dict[str, list[int]]:
        """The layers that a trained detector reads, as its `Reading` records them."""
        shapes = {}
        for name in self.read_by_trained():
            module = self.modules[name]
            text = getattr(module, "cross_attention_dim", module.query_dim)
            shapes[name] = [self.layers.levels[name], module.heads, module.query_dim, text]
        return shapes

    def eager(self) -> AbstractContextManager[bool]:
        return eager(getattr(self.pipe, self.part))

    @cached_property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(type(self.denoiser).forward).parameters)[1:]

    def arguments(self, args: tuple[Any, ...], kwargs: Arguments) -> dict[str, Any]:
        """One pass's arguments, all by name."""
        return dict(zip(self._parameters, args, strict=False)) | dict(kwargs)

    @property
    def patch(self) -> int:
        """A token's side, in latent pixels."""
        return int(self.denoiser.config.get("patch_size", 1))

    def grid(self, given: Arguments) -> Grid:
        """The tokens' rows and columns, from one pass's arguments."""
        height, width = given[self._parameters[0]].shape[-2:]
        return height // self.patch, width // self.patch

    def image_start(self, block: str, given: Arguments) -> int:
        """How many tokens come before the image's in a block's last output."""
        return int(given[self.text].shape[1]) if block.startswith(self.merged) else 0

    def token_grids(self, given: Arguments, grid: Grid) -> dict[nn.Module, TokenGrid]:
        blocks = self.blocks.items()
        return {block: TokenGrid(*grid, self.image_start(name, given)) for name, block in blocks}

    def conditions(self, given: Arguments, count: int) -> list[dict[str, Any]]:
        """One pass's arguments for each of its `count` prompts alone. Their rows end the batch."""
        shared = {name: ids for name, ids in given.items() if name.endswith("_ids")}
        rows = {name: value for name, value in given.items() if name not in (*shared, "timestep")}
        picks = (itemgetter([row]) for row in range(-count, 0))
        return [tree_map_only(Tensor, pick, rows) | shared for pick in picks]

    @property
    def time_scale(self) -> float:
        """The denoiser's timestep over the scheduler's."""
        return 1

    def inputs(self, latents: Tensor, timesteps: Tensor) -> dict[str, Any]:
        """The arguments that show the denoiser these latents, at the scheduler's timesteps."""
        times = timesteps.to(latents.device) * self.time_scale
        return {self._parameters[0]: self.pack(latents).to(self.denoiser.dtype), "timestep": times}

    def prediction(self, output: Any, width: int) -> Tensor:
        """The denoiser's output as the scheduler reads it, in the shape of latents."""
        return self.unpack(output.float(), width)

    @property
    def channels(self) -> int:
        return int(self.pipe.vae.config["z_dim" if self.video_vae else "latent_channels"])

    def pack(self, latents: Tensor) -> Tensor:
        """(n, channels, height, width) latents, as the pipeline keeps them."""
        return latents

    def unpack(self, latents: Tensor, width: int) -> Tensor:
        return latents

    def initial(self, noise: Tensor) -> Tensor:
        """Noise in the shape of latents, as the pipeline's `latents` argument."""
        return self.pack(noise)

    def final(self, output: Tensor, width: int) -> Tensor:
        """The latents that the pipeline's output of the type "latent" stands for."""
        return self.unpack(output, width)

    def mean_and_scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The denoiser's latents are (the VAE's - mean) * scale."""
        return vae.mean_and_scale(self.pipe.vae, like)

    def scaled(self, latents: Tensor) -> Tensor:
        mean, scale = self.mean_and_scale(latents)
        return (latents - mean) * scale

    def unscaled(self, latents: Tensor) -> Tensor:
        mean, scale = self.mean_and_scale(latents)
        return latents / scale + mean

    @cached_property
    def device(self) -> torch.device:
        """Where the pipeline runs. It is kept, since diffusers walks every module to find it."""
        return torch.empty(0, device=self.pipe._execution_device).device

    def _for_vae(self, maps: Tensor) -> Tensor:
        return (maps[:, :, None] if self.video_vae else maps).to(self.device)

    def encode(self, images: Tensor) -> Tensor:
        """Images (n, 3, height, width) in [0, 1], as the denoiser's clean input."""
        return self.scaled(vae.encode(self.pipe.vae, self._for_vae(images)).flatten(1, -3))

    def decode(self, latents: Tensor) -> Tensor:
        """Images with black at 0 and white at 1, not clamped."""
        return vae.decode(self.pipe.vae, self._for_vae(self.unscaled(latents))).flatten(1, -3)

    def repeatable(self, block: nn.Module) -> Callable[..., Tensor] | None:
        """The forward of a decoder's block that a backward pass may run again, to save memory."""
        return block.forward if type(block).__name__ in DECODER_BLOCKS else None

    def filtered(self, images: Tensor) -> Tensor:
        """Images in [0, 1], black where the pipeline's safety checker objects."""
        if getattr(self.pipe, "safety_checker", None) is None:
            return images
        with torch.no_grad():
            given = 2 * images - 1, self.device, self.pipe.dtype
            flags = self.pipe.run_safety_checker(*given)[1]
        if any(flags):
            warnings.warn(BLOCKED, stacklevel=1)
        return images * ~torch.tensor(list(map(bool, flags)), device=images.device).view(
            -1, 1, 1, 1
        )

    def takes(self, keyword: str) -> bool:
        return keyword in inspect.signature(self.pipe.__call__).parameters

    def defaults(self, steps: int) -> dict[str, Any]:
        """The keywords with which the pipeline generates at its own size, exactly."""
        size = self.denoiser.config.get("sample_size") or self.pipe.default_sample_size
        height, width = [size] * 2 if isinstance(size, int) else size
        factor = self.pipe.vae_scale_factor
        return {"height": height * factor, "width": width * factor, "num_inference_steps": steps}

    def keywords(self, options: Arguments) -> dict[str, Any]:
        """A call's options, checked and completed. A transformer takes whole patches only."""
        step = self.pipe.vae_scale_factor * self.patch
        for side in (options.get("height"), options.get("width")):
            if side and side % step and self.blocks:
                raise InputError(f"A side of {side} will not do; use a multiple of {step}.")
        return dict(options)

    def call(self, prompts: list[str], options: Arguments) -> dict[str, Any]:
        """The pipeline's keywords, from options with Stable Diffusion's names."""
        return {"prompt": prompts, **options}

    def applies_negative(self, options: Arguments) -> bool:
        return self.takes("negative_prompt")

    def step_callback(self, after_step: Callable[[int], Any]) -> dict[str, Any]:
        """The keywords that have the pipeline tell each finished step's index."""

        def callback(_: Any, index: int, *__: Any) -> dict[str, Any]:
            after_step(index)
            return {}

        return {"callback_on_step_end": callback}
