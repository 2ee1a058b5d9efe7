"""`bentwood bend`, with its commands that train nothing."""

import json
import operator
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bentwood.cli.bend_animate import animate
from bentwood.cli.bend_options import (
    Force,
    MaskFile,
    MaterialScale,
    Resolution,
    Strength,
    Subject,
    channel_numbers,
    operation,
)
from bentwood.cli.bend_train import train
from bentwood.cli.bend_video import video
from bentwood.cli.options import Folder, grouped, sampling_options
from bentwood.core.errors import InputError
from bentwood.workflows.settings import GenerationSettings

bend = Typer(help="Train and play bends.", no_args_is_help=True, rich_markup_mode=None)


@bend.command()
@grouped("subject", Subject)
def layers(
    subject: Subject,
    draw: Annotated[
        list[str] | None, Option(help="Draw this layer's feature maps; may be repeated.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the maps; 0.")] = None,
    out: Annotated[Path | None, Option(help="The folder for the maps; out.")] = None,
    as_json: Annotated[bool, Option("--json", help="List as JSON.")] = False,
) -> None:
    """List the layers that can be bent, as channels x height x width."""
    if as_json if draw else (seed is not None or out):
        raise InputError("--seed and --out go with --draw, and --json without; drop one.")
    opened = subject.open()
    from bentwood.bending.layers import find_layer, list_layers
    from bentwood.bending.stage import DECODER
    from bentwood.hosts.diffusers.families import family_of
    from bentwood.hosts.diffusers.parts import image_model
    from bentwood.workflows.feature_maps import draw_maps

    if draw:
        for name in draw:
            print(draw_maps(image_model(opened, name), name, seed or 0, out or Path("out")))
        return
    parts = (DECODER, family_of(opened).part) if subject.model else (None,)
    networks = [image_model(opened, part, num_inference_steps=1) for part in parts]
    usual = [find_layer(network, None) for network in networks]
    found = [layer for network in networks for layer in list_layers(network)]
    if as_json:
        print(json.dumps([asdict(layer) | {"default": layer in usual} for layer in found]))
        return
    names, kinds = (max(len(getattr(layer, key)) for layer in found) for key in ("name", "kind"))
    for layer in found:
        shape = " x ".join(map(str, layer.shape)) + "  (default)" * (layer in usual)
        print(f"{layer.name:{names}}  {layer.kind:{kinds}}  {shape}")


bend.command()(train)
bend.command()(animate)
bend.command()(video)


def _check_new(save: Path | None) -> None:
    if save and save.exists():
        raise InputError(f"{save} exists; give --save a new name.")


@bend.command()
@grouped("subject", Subject)
@grouped("settings", sampling_options)
def render(
    subject: Subject,
    settings: GenerationSettings,
    bends: Annotated[
        list[str] | None, Argument(help="Bend files; several form a chain.", show_default=False)
    ] = None,
    op: Annotated[
        list[str] | None,
        Option(
            help="Chain an operation, such as rotate=30: ablate, scale, invert, threshold, shift, "
            "rotate, mirror, erode or dilate."
        ),
    ] = None,
    layer: Annotated[str | None, Option(help="The layer of the operations.")] = None,
    photo: Annotated[
        Path | None, Option(help="Bend this image or folder, with a decoder's bend.")
    ] = None,
    material_scale: MaterialScale = 1.0,
    resolution: Resolution = None,
    out: Folder = Path("out"),
    seed: Annotated[int, Option(help="The first image's seed.")] = 0,
    count: Annotated[int, Option(help="Images a row, on consecutive seeds.")] = 8,
    strength: Strength = 1.0,
    sweep: Annotated[
        int, Option(min=1, max=256, help="Rows, from unbent up to --strength; 1 is bent alone.")
    ] = 2,
    channels: Annotated[str | None, Option(help="Bend only these, such as 0-31,40.")] = None,
    mask: MaskFile = None,
    singles: Annotated[bool, Option("--singles", help="Also write each image alone.")] = False,
    save: Annotated[Path | None, Option(help="Also save all this as one new bend file.")] = None,
    force: Force = False,
) -> None:
    """Draw a sheet of BENDS and hand-set operations. The generator defaults to the bends' own."""
    if not (bends or op):
        raise InputError("Say what to render: give a bend file or --op.")
    if (layer and not op) or (force and not bends):
        raise InputError("--layer goes with --op, and --force with a bend file; drop it.")
    _check_new(save)
    if photo and (op or singles or save):
        raise InputError("--photo takes bend files alone; drop --op, --singles and --save.")
    if (resolution or material_scale != 1) and not photo:
        raise InputError("--resolution and --material-scale go with --photo; drop it.")
    if photo and settings.sampling:
        raise InputError("A photograph is not sampled; drop --size, --steps and --scale.")
    operations = [operation(text) for text in op or ()]
    numbers = None if channels is None else channel_numbers(channels)
    from bentwood.core.files import claimed
    from bentwood.hosts.diffusers.families import is_pipeline
    from bentwood.hosts.diffusers.parts import image_model
    from bentwood.media.images import LONGEST_SIDE
    from bentwood.workflows.folders import bend_folder
    from bentwood.workflows.hand_bends import hand_bend
    from bentwood.workflows.render import render, render_photo

    opened, chain = subject.with_bends(bends or (), force)
    if photo:
        whole = reduce(operator.add, chain).adjusted(1, numbers).scaled(material_scale)
        side = resolution or LONGEST_SIDE
        if photo.is_dir():
            files = bend_folder(opened, whole, photo, out, strength, mask=mask, resolution=side)
        else:
            made = {"bends": bends, "strength": strength, "scale": material_scale}
            made |= subject.loading
            files = [render_photo(opened, whole.adjusted(strength), photo, mask, out, made, side)]
        print(*files, sep="\n")
        return
    if settings.sampling and not is_pipeline(opened):
        raise InputError("--size, --steps and --scale go with a diffusion model; drop them.")
    network = image_model(
        opened, chain[0].stages[0].layer.name if chain else layer, **settings.sampling
    )
    chain += [hand_bend(network, name, *amounts, layer=layer) for name, amounts in operations]
    whole = reduce(operator.add, chain).adjusted(1, numbers, mask)
    dial = [strength * row / (sweep - 1) for row in range(sweep)] if sweep > 1 else [strength]
    title = " ".join([*(Path(name).stem for name in bends or ()), *(op or ())])
    options = {"bends": bends, "op": op, "layer": layer, "channels": channels, "force": force}
    options |= {"mask": str(mask) if mask else None, **settings.sampling, **subject.loading}
    seeds = range(seed, seed + count)
    for file in render(network, whole, seeds, dial, out, title, options, singles):
        print(file, flush=True)
    if save:
        with claimed(save):
            _check_new(save)
            whole.adjusted(strength).save(save)
        print(save)
