"""`bentwood bend video`."""

import operator
from functools import reduce
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bentwood.cli.bend_options import Force, MaskFile, MaterialScale, Resolution, Strength, Subject
from bentwood.cli.options import grouped


@grouped("subject", Subject)
def video(
    subject: Subject,
    clip: Annotated[Path, Argument(help="A video, or a folder of frames.", show_default=False)],
    bends: Annotated[list[str], Argument(help="A decoder's bend files; several form a chain.")],
    out: Annotated[
        Path | None, Option(help="An .mp4, .mkv or .gif, or a new folder; out/CLIP-bent.mp4.")
    ] = None,
    strength: Strength = 1.0,
    mask: MaskFile = None,
    material_scale: MaterialScale = 1.0,
    resolution: Resolution = None,
    fps: Annotated[int | None, Option(help="Frames a second, of a folder; 25.")] = None,
    force: Force = False,
) -> None:
    """Bend CLIP, and keep its sound. The model defaults to the bends' own."""
    from bentwood.media.images import LONGEST_SIDE
    from bentwood.workflows.videos import bend_video

    opened, chain = subject.with_bends(bends, force)
    whole = reduce(operator.add, chain).scaled(material_scale)
    out, side = out or Path("out", f"{clip.stem}-bent.mp4"), resolution or LONGEST_SIDE
    print(bend_video(opened, whole, clip, out, strength, mask=mask, resolution=side, fps=fps))
