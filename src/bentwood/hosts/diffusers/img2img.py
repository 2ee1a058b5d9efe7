"""Start from an image, with the stock img2img pipeline of the same parts."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import diffusers
from PIL import Image, ImageOps

from bentwood.core.errors import UnsupportedError
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.sampling import with_defaults

_STEPS = "num_inference_steps"
# The img2img pipelines have other defaults for these, which would change the image's look.
_SHARED = (_STEPS, "guidance_scale", "max_sequence_length")


def img2img_class(pipe: Any) -> Any:
    name = type(pipe).__name__.replace("Pipeline", "Img2ImgPipeline")
    if not hasattr(diffusers, name):
        raise UnsupportedError(
            f"diffusers has no img2img pipeline for {type(pipe).__name__}; "
            "leave out --image and --hires."
        )
    return getattr(diffusers, name)


@contextmanager
def img2img(pipe: Any) -> Iterator[Any]:
    """Unlike `from_pipe`, this casts no weight, and keeps the offload as it is."""
    kind = img2img_class(pipe)
    known = inspect.signature(kind).parameters
    other = kind(**{k: v for k, v in (dict(pipe.config) | pipe.components).items() if k in known})
    other.register_to_config(_name_or_path=pipe.name_or_path)
    try:
        yield other
    finally:
        pipe.maybe_free_model_hooks()


def scaled_size(pipe: Any, size: tuple[int, int], factor: float) -> tuple[int, int]:
    """The nearest size that the model takes."""
    step = math.lcm(8, pipe.vae_scale_factor * family_of(pipe).patch)
    width, height = (max(round(side * factor / step), 1) * step for side in size)
    return width, height


def starting_size(pipe: Any, image: Image.Image) -> tuple[int, int]:
    """The image's own, shrunk if it has more pixels than the model's usual size."""
    usual = with_defaults(pipe, {})
    share = usual["width"] * usual["height"] / (image.width * image.height)
    return scaled_size(pipe, image.size, min(math.sqrt(share), 1))


def img2img_options(
    pipe: Any, image: Image.Image, size: tuple[int, int], denoise: float, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The text-to-image `pipe`'s options, for a call that starts from the image, cut to `size`."""
    stock = inspect.signature(pipe.__call__).parameters
    known = inspect.signature(img2img_class(pipe).__call__).parameters
    differ = (n for n in _SHARED if n in stock and stock[n].default != known[n].default)
    given = {name: stock[name].default for name in differ} | dict(options)
    given = family_of(pipe).keywords(given | {"width": size[0], "height": size[1]})
    if given.get(_STEPS, stock[_STEPS].default) * denoise < 1:  # else no step would run
        given[_STEPS] = math.floor(1 / denoise) + 1
    given |= {"image": ImageOps.fit(image, size, Image.Resampling.LANCZOS), "strength": denoise}
    return {name: value for name, value in given.items() if name in known}
