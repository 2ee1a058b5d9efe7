"""One image that stands for a photograph or a video on the page."""

from contextlib import closing
from pathlib import Path

from PIL import Image

from bentwood.core.files import atomic
from bentwood.media.clips import Clip
from bentwood.media.images import LONGEST_SIDE, flattened, open_image
from bentwood.workflows.photographs import MOST_PIXELS

VIDEO_ENDINGS = ".avi .gif .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .webm .wmv".split()


def is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_ENDINGS


def first_image(file: Path) -> Image.Image:
    if not is_video(file):
        return open_image(file, most_pixels=MOST_PIXELS)
    with closing(iter(Clip(file))) as frames:  # type: ignore[type-var]
        return next(frames).image


def small_copy(source: Path) -> Path:
    """A copy that any browser shows, which is not so of HEIC or TIFF."""
    if not (file := source.with_suffix(".small.jpg")).exists():
        (image := first_image(source)).thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        with atomic(file) as scratch:
            profile = image.info.get("icc_profile")
            flattened(image, "white").save(scratch, "JPEG", quality=92, icc_profile=profile)
    return file
