"""`bentwood bend animate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bentwood.cli import options
from bentwood.cli.bend_options import (
    Factory,
    Force,
    GeneratorName,
    PipelineName,
    number_pair,
)
from bentwood.core.errors import InputError
from bentwood.workflows.opening import open_model


def animate(
    bends: Annotated[list[str], Argument(help="Bend files; several morph into each other.")],
    out: Annotated[Path, Option(help="An .mp4 or .gif file.")] = Path("out/animation.mp4"),
    seconds: Annotated[float | None, Option(help="4, or the length of the sound.")] = None,
    fps: Annotated[int, Option(help="Frames a second.")] = 25,
    loop: Annotated[
        bool | None, Option(help="Loop through the latents; on when nothing else moves.")
    ] = None,
    strength: Annotated[float | None, Option(help="0 is unbent and 1 is as trained.")] = None,
    ramp: Annotated[str | None, Option(help="The first and last strength, such as 0:1.")] = None,
    audio: Annotated[Path | None, Option(help="A sound whose loudness sets the strength.")] = None,
    seed: Annotated[int, Option(help="The seed of the first frame.")] = 0,
    generator: GeneratorName = None,
    factory: Factory = None,
    model: PipelineName = None,
    prompt: Annotated[str | None, Option(help="What a diffusion model draws.")] = None,
    photo: Annotated[Path | None, Option(help="A picture to bend instead.")] = None,
    size: options.Size = None,
    steps: options.Steps = None,
    scale: options.Scale = None,
    force: Force = False,
    device: options.Device = None,
) -> None:
    """Write a video of BENDS. The model defaults to the bends' own."""
    if ramp and strength is not None:
        raise InputError("--ramp sets the strength; drop --strength.")
    dial = number_pair(ramp, "--ramp 0:1") if ramp else strength
    sampling = options.sampling(size, steps, scale)
    from bentwood.bending.files import load_bend
    from bentwood.workflows.animate import animate

    chain = list(map(load_bend, bends))
    opened = open_model(generator, factory, model, device, chain[0])
    print(
        animate(
            opened,
            [each.moved_to(opened) if force else each for each in chain],
            out,
            seconds=seconds,
            fps=fps,
            loop=loop,
            strength=dial,
            sound=audio,
            seed=seed,
            prompt=prompt,
            photo=photo,
            **sampling,
        )
    )
