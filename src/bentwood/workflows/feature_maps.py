"""Images of a generator's layers."""

from itertools import cycle, islice
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from bentwood.bending.layers import feature_maps, find_layer, list_layers
from bentwood.core.errors import InputError
from bentwood.core.runs import result_name
from bentwood.media.images import is_done, save_image, to_images
from bentwood.media.sheets import fitted, grid
from bentwood.models.image_model import ImageModel
from bentwood.models.origin import Origin

MOST_MAPS = 4096
SIDE = 64


def _cells(maps: Tensor) -> list[Image.Image]:
    """Each channel from its least value, black, to its greatest."""
    maps, spread = maps[:, None].float(), () if maps.shape[1:] == (1, 1) else (2, 3)
    maps = maps - maps.amin(spread, keepdim=True)
    maps = maps / maps.amax(spread, keepdim=True).clamp(min=torch.finfo().tiny)
    return [fitted(to_images(one.expand(1, 3, -1, -1))[0], SIDE) for one in maps]


def glimpses(generator: ImageModel) -> dict[str, Image.Image]:
    """Four channels of each layer that has a place for things, from one pass."""
    images = {}

    def keep(name: str, maps: Tensor) -> None:
        cells = _cells(maps[:: max(1, len(maps) // 4)][:4])
        width, height = cells[0].size
        images[name] = page = Image.new("L", (2 * width + 2, 2 * height + 2), "white")
        for index, cell in enumerate(islice(cycle(cells), 4)):  # it may have fewer channels
            page.paste(cell, (index % 2 * (width + 2), index // 2 * (height + 2)))

    layers = list_layers(generator, keep)
    return {layer.name: images[layer.name] for layer in layers if layer.shape[1:] != (1, 1)}


def draw_maps(generator: ImageModel, layer: str, seed: int, out: Path) -> Path:
    """Write a sheet of all the layer's channels."""
    if (count := find_layer(generator, layer).shape[0]) > MOST_MAPS:
        raise InputError(f"{layer} has {count} channels; draw a layer of up to {MOST_MAPS}.")
    cells, origin = _cells(feature_maps(generator, layer, seed)), Origin.of(generator)
    settings = {"generator": origin.name, "layer": layer, "seed": seed}
    file = out / f"{result_name(f'maps {layer}', settings | {'weights': origin.weights})}.png"
    is_done(file)
    save_image(grid(cells, [str(i) for i in range(count)], 16), file, settings)
    return file
