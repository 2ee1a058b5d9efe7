"""What differs from one model family to the next. `docs/families.md` tells how to add one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from bentwood.prompts.tokens import Stretch

# Objects show best at about this many cells a side: `up_blocks.1` of SD 1.x and 2.x,
# and `up_blocks.0` of SDXL.
TELLING_SIDE = 16
MOST_READ = 8  # SDXL has 30 blocks there, and the first ones tell the most
STACKS = ("transformer_blocks", "single_transformer_blocks")
READ_DEPTHS = (0.35, 0.8)  # the part of each stack in which objects show best

Grid = tuple[int, int]
Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Layer:
    module: Any
    level: int  # how many times the denoiser has halved its grid before this layer
    read: bool  # the untrained detector looks at it


def grid_at(grid: Grid, level: int) -> Grid:
    return math.ceil(grid[0] / 2**level), math.ceil(grid[1] / 2**level)


def _unet_layers(unet: Any) -> dict[str, Layer]:
    deepest = len(unet.down_blocks) - 1
    stages = [(f"down_blocks.{i}", block, i) for i, block in enumerate(unet.down_blocks)]
    stages += [("mid_block", unet.mid_block, deepest)] if unet.mid_block else []
    stages += [(f"up_blocks.{i}", block, deepest - i) for i, block in enumerate(unet.up_blocks)]
    blocks = [
        (name, block, level)
        for prefix, stage, level in stages
        for name, block in stage.named_modules(prefix=prefix)
        if getattr(block, "attn2", None) is not None
    ]
    decoder = [(name, level) for name, _, level in blocks if name.startswith("up_blocks")]
    if not decoder or any(block.only_cross_attention for _, block, _ in blocks):
        return {}
    size = unet.config.sample_size or 64
    side = size if isinstance(size, int) else min(size)
    levels = [level for _, level in decoder]
    finest = max((lv for lv in levels if side / 2**lv >= TELLING_SIDE), default=min(levels))
    read = [name for name, level in decoder if level >= finest][:MOST_READ]
    return {
        f"{name}.attn2": Layer(block.attn2, level, name in read) for name, block, level in blocks
    }


def transformer_blocks(transformer: nn.Module) -> dict[str, nn.Module]:
    """In the order in which they run."""
    return {
        f"{stack}.{index}": block
        for stack in STACKS
        for index, block in enumerate(getattr(transformer, stack, ()))
    }


def _block_layers(transformer: Any) -> dict[str, Layer]:
    """Each block's joint or cross-attention."""
    layers = {}
    for name, block in transformer_blocks(transformer).items():
        stack, index = name.split(".")
        first, last = (depth * len(getattr(transformer, stack)) for depth in READ_DEPTHS)
        kind = "attn" if hasattr(block, "attn") else "attn2"
        layers[f"{name}.{kind}"] = Layer(getattr(block, kind), 0, int(first) <= int(index) < last)
    return layers


def _clip_text(pipe: Any, _: Arguments, length: int) -> list[Stretch]:
    """SDXL lays two encoders' channels side by side. Its refiner has only the second."""
    found = (getattr(pipe, name, None) for name in ("tokenizer", "tokenizer_2"))
    pairs = zip((t for t in found if t is not None), ("prompt", "prompt_2"), strict=False)
    return [Stretch(tokenizer, argument, length, windows=True) for tokenizer, argument in pairs]


def _sd3_text(pipe: Any, _: Arguments, length: int) -> list[Stretch]:
    """Two CLIPs side by side, and T5 after them."""
    clip = pipe.tokenizer_max_length
    return [
        Stretch(pipe.tokenizer, "prompt", clip),
        Stretch(pipe.tokenizer_2, "prompt_2", clip),
        Stretch(pipe.tokenizer_3, "prompt_3", length - clip, start=clip),
    ]


def _flux_text(pipe: Any, _: Arguments, length: int) -> list[Stretch]:
    """T5 alone; CLIP gives one pooled vector, which no attention sees."""
    return [Stretch(pipe.tokenizer_2, "prompt_2", length)]


def _cleaned_text(pipe: Any, given: Arguments, length: int) -> list[Stretch]:
    """Sana also encodes an instruction first, and then drops all of it but the last token."""
    from diffusers.utils import is_bs4_available, is_ftfy_available

    clean = given.get("clean_caption") and is_bs4_available() and is_ftfy_available()
    instruction = "\n".join(given.get("complex_human_instruction") or ())
    dropped = len(pipe.tokenizer.encode(instruction)) - 2 if instruction and pipe.tokenizer else 0

    def rewrite(text: str) -> str:
        return str(instruction + pipe._text_preprocessing(text, clean)[0])

    return [Stretch(pipe.tokenizer, "prompt", length, dropped=dropped, rewrite=rewrite)]


def _latent_grid(denoiser: Any, given: Arguments) -> Grid:
    height, width = given["sample" if "sample" in given else "hidden_states"].shape[-2:]
    patch = denoiser.config.get("patch_size", 1)
    return height // patch, width // patch


def _packed_grid(_: Any, given: Arguments) -> Grid:
    """The tokens' own places tell it. Those of a reference picture follow, and are not counted."""
    places = given["img_ids"].flatten(0, -2).cpu()
    height, width = places[places[:, 0] == 0, 1:].amax(0).int().tolist()
    return height + 1, width + 1


@dataclass(frozen=True)
class Family:
    name: str
    text: Callable[[Any, Arguments, int], list[Stretch]]  # from the arguments of `encode_prompt`
    layers: Callable[[Any], dict[str, Layer]] = _block_layers
    grid: Callable[[Any, Arguments], Grid] = _latent_grid  # from the denoiser's arguments
    joint: Literal["text first", "text last"] | None = None  # None is cross-attention
    packed: bool = False  # the pipeline makes a token of each 2 x 2 latent pixels
    time_scale: Callable[[Any], float] = lambda _: 1  # the denoiser's timestep over the scheduler's


UNET = Family("Stable Diffusion 1.x, 2.x and XL", _clip_text, _unet_layers)
FAMILIES = {  # by the denoiser's class
    "UNet2DConditionModel": UNET,
    "SD3Transformer2DModel": Family("Stable Diffusion 3", _sd3_text, joint="text last"),
    "FluxTransformer2DModel": Family(
        "FLUX.1",
        _flux_text,
        grid=_packed_grid,
        joint="text first",
        packed=True,
        time_scale=lambda _: 1 / 1000,
    ),
    "PixArtTransformer2DModel": Family("PixArt", _cleaned_text),
    "SanaTransformer2DModel": Family(
        "Sana", _cleaned_text, time_scale=lambda denoiser: denoiser.config.timestep_scale
    ),
}


def family_of(denoiser: object) -> Family | None:
    names = (kind.__name__ for kind in type(denoiser).__mro__)
    return next((FAMILIES[name] for name in names if name in FAMILIES), None)
