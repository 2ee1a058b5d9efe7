"""`bentwood bend animate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bentwood.cli.bend_options import Force, Subject, number_pair
from bentwood.cli.options import grouped, sampling_options
from bentwood.core.errors import InputError
from bentwood.workflows.settings import GenerationSettings


@grouped("subject", Subject)
@grouped("settings", sampling_options)
def animate(
    subject: Subject,
    settings: GenerationSettings,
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
    prompt: Annotated[str | None, Option(help="What a diffusion model generates.")] = None,
    photo: Annotated[Path | None, Option(help="An image to bend instead.")] = None,
    force: Force = False,
) -> None:
    """Write a video of BENDS. The model defaults to the bends' own."""
    if ramp and strength is not None:
        raise InputError("--ramp sets the strength; drop --strength.")
    dial = number_pair(ramp, "--ramp 0:1") if ramp else strength
    from bentwood.workflows.animate import animate

    opened, chain = subject.with_bends(bends, force)
    given = settings.sampling
    given.update(seconds=seconds, fps=fps, loop=loop, strength=dial, sound=audio, seed=seed)
    print(animate(opened, chain, out, prompt=prompt, photo=photo, **given))
