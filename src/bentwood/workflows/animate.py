"""Animate bends: a loop through latents, a ramp of strength, a morph, or strength from a sound."""

import json
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map

from bentwood.bending.bend import Bend, load_bend
from bentwood.bending.stage import DECODER
from bentwood.core.devices import seeded
from bentwood.core.errors import InputError, check_choice, check_whole, extra, memory_errors
from bentwood.core.files import claimed
from bentwood.core.runs import paced
from bentwood.hosts.diffusers.autoencoder import Autoencoder
from bentwood.hosts.diffusers.families import family_of, is_pipeline
from bentwood.hosts.diffusers.sampling import generate, with_defaults
from bentwood.media.clips import Frame
from bentwood.media.images import to_images
from bentwood.media.sound import loudness
from bentwood.media.video import FORMATS, MOST_FRAMES, check_new, write_video
from bentwood.models.generator import Generator
from bentwood.models.image_model import check_finite, check_seed
from bentwood.workflows.photographs import Photograph, Roundtrip

SECONDS = 4.0
KEYS = 4  # latents on a loop
SECONDS_A_KEY = 1.5  # a long loop has more

Scene = Callable[[float, Bend], Image.Image]  # from a place on the loop, 0 to 1


def on_loop(keys: Tensor, mean: Tensor | float, place: float) -> Tensor:
    """A point of a smooth closed path past the keys. It keeps their variance about the mean."""
    count = len(keys)
    distance = ((place * count - torch.arange(count) + count / 2) % count - count / 2).to(keys)
    weights = torch.cos(distance.abs().clamp(max=1.5) * math.pi / 3) ** 2
    return mean + torch.tensordot(weights / weights.norm(), keys - mean, 1)[None]


def _generator_scene(generator: Generator, seed: int, count: int) -> Scene:
    """Whole-number inputs, such as a class, stay as the first key has them."""
    latents = []
    for key_seed, number in [*((seed + key, 1) for key in range(count)), (seed, 1024)]:
        with seeded(key_seed, generator.device):
            latents.append(generator.latents(number))

    def scene(place: float, bend: Bend) -> Image.Image:
        def between(*leaves: Any) -> Any:
            if count == 1 or not (isinstance(leaves[0], Tensor) and leaves[0].is_floating_point()):
                return leaves[0]
            return on_loop(torch.cat(leaves[:-1]), leaves[-1].mean(0), place)

        with bend.attach(generator):
            moved = replace(generator, latents=lambda _: tree_map(between, *latents))
            return moved.images([seed])[0]

    return scene


def _pipeline_scene(pipe: Any, prompt: str, seed: int, count: int, options: Any) -> Scene:
    options = with_defaults(pipe, options)
    sides = (options[side] // pipe.vae_scale_factor for side in ("height", "width"))
    family = family_of(pipe)
    shape = (1, family.channels, *sides)
    generators = (torch.Generator().manual_seed(seed + key) for key in range(count))
    keys = torch.cat([torch.randn(shape, generator=generator) for generator in generators])

    @lru_cache(1)
    def denoised(place: float, _: Bend | None) -> Tensor:
        noise = family.initial(keys if count == 1 else on_loop(keys, 0, place))
        noise = noise.to(family.denoiser.dtype)
        output = generate(pipe, [prompt], [seed], latents=noise, output_type="latent", **options)
        return family.final(output.images, shape[-1])

    @torch.no_grad()
    def scene(place: float, bend: Bend) -> Image.Image:
        with bend.attach(pipe):
            images = family.decode(denoised(place, None if bend.part == DECODER else bend).float())
        check_finite(images, pipe.components)
        return to_images(family.filtered(images))[0]

    return scene


def strengths(frames: int, ramp: tuple[float, float], loop: bool) -> np.ndarray:
    """From the first to the second; on a loop, there and back."""
    turn = 2 * np.pi * np.arange(frames) / frames
    return np.interp((1 - np.cos(turn)) / 2 if loop else np.linspace(0, 1, frames), (0, 1), ramp)


def morphed(bends: Sequence[Bend], place: float) -> Bend:
    """Each bend gives way to the next, and the last to the first."""
    index, part = divmod(place * len(bends), 1)
    share = (1 - math.cos(math.pi * part)) / 2
    if len(bends) == 1:
        return bends[0]
    first, second = bends[int(index)], bends[(int(index) + 1) % len(bends)]
    return first.adjusted(1 - share) + second.adjusted(share)


@memory_errors()
def animate(
    model: Any,
    bends: Bend | str | Path | Sequence[Bend | str | Path],
    out: str | Path,
    *,
    seconds: float | None = None,
    fps: int = 25,
    loop: bool | None = None,
    strength: float | tuple[float, float] | None = None,
    sound: str | Path | None = None,
    seed: int = 0,
    prompt: str | None = None,
    photo: str | Path | Image.Image | None = None,
    on_frame: Callable[[float], Any] = float,
    **options: Any,
) -> Path:
    """`animate(generator, bend, "loop.gif")` writes a GIF or an MP4.

    Args:
        model: a generator, an autoencoder with a `photo`, or a pipeline with that or a `prompt`.
        bends: a bend or its file; several morph into each other.
        out: a file that does not exist yet.
        seconds, fps: by default, 4 seconds or the length of the sound.
        loop: move through the latents; it is the default when nothing else moves.
        strength: a pair is a ramp.
        sound: its loudness drives the strength. Silence follows one that ends early.
        seed, options: of the first frame, and for the pipeline.
        on_frame: gets the share that is done.
    """
    out = Path(out).expanduser()
    chain = [*map(load_bend, [bends] if isinstance(bends, Bend | str | Path) else bends)]
    track = Path(sound).expanduser() if sound else None
    check_choice("video ending", out.suffix.lower(), FORMATS)
    check_whole("fps", fps, 1, 50 if out.suffix.lower() == ".gif" else 120)
    check_seed(seed)
    extra("av", "video")
    if not chain:
        raise InputError("There is nothing to animate; give a bend.")
    reduce(operator.add, chain)  # raises unless they belong together
    if seconds is not None and not 1 <= seconds * fps <= MOST_FRAMES:
        raise InputError(f"{seconds} s will not do; ask for 1 to {MOST_FRAMES:,} frames.")
    top = 1.0 if strength is None else strength
    low, high = top if isinstance(top, Sequence) else (0 if track else top, top)
    still = not (track or len(chain) > 1 or low != high)
    if photo and still:  # it has no latents to loop through
        low = 0
    loop = still if loop is None else loop
    if track:
        levels = loudness(track, fps, round(seconds * fps) if seconds else MOST_FRAMES + 1)
        if len(levels) > MOST_FRAMES:
            raise InputError(f"{track} is over {MOST_FRAMES:,} frames long; give the seconds.")
        levels = np.pad(levels, (0, round(seconds * fps) - len(levels))) if seconds else levels
        dial = np.interp(levels, (0, 1), (low, high))
    else:
        dial = strengths(round((seconds or SECONDS) * fps), (low, high), loop)

    keys = max(KEYS, min(round(len(dial) / fps / SECONDS_A_KEY), 256)) if loop else 1
    scene: Scene
    if isinstance(model, Generator) and not (prompt or photo or options):
        scene = _generator_scene(model, seed, keys)
    elif is_pipeline(model) and prompt and not photo:
        scene = _pipeline_scene(model, prompt, seed, keys, options)
    elif (is_pipeline(model) or isinstance(model, Autoencoder)) and photo and not prompt:
        roundtrip = Roundtrip(model, (image := Photograph(photo)).small)
        scene = lambda _, bend: image.changed(roundtrip.change(bend), bend.cover)  # noqa: E731
    else:
        raise InputError(
            "Give a generator alone, an autoencoder with a photo, or a pipeline with either a "
            "prompt or a photo."
        )

    def frame(number: int) -> Frame:
        on_frame(place := number / len(dial))
        image = scene(place if loop else 0, morphed(chain, place).adjusted(float(dial[number])))
        return Frame(image, Fraction(number, fps), Fraction(1, fps))

    settings = {"bends": [bend.checksum for bend in chain], "strength": [low, high], "loop": loop}
    settings |= model.settings if isinstance(model, Generator) else {}
    comment = json.dumps(settings | {"seed": seed, "prompt": prompt, **options})
    numbers = paced(range(len(dial)), len(dial), f"Generating {len(dial)} frames", shared=False)
    with claimed(out):
        check_new(out)
        write_video(out, map(frame, numbers), Fraction(fps), track, comment)
    return out
