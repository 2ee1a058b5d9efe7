"""A module that remakes an image in a material. Its weights mix grains, pixel by pixel.

It has no weights for places, so it can learn no drawing, lettering or lattice.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.bending.colours import Colours, mixed
from bentwood.bending.edit import Corner, Edit
from bentwood.bending.grains import GRAINS, INKS, SIDE, TINTS, WASHES, Grains, grains_of
from bentwood.media.images import resized, upsampled
from bentwood.models.image_model import ImageModel

SCALES = (0.4, 4)
FINEST = 2  # at most, the grid's pixels to one of the layer's, so that small images keep the grain
OPPONENTS = ((1, 1, 1), (0.8, 0, -0.8), (0.4, -0.8, 0.4))  # light, warmth and tint, in RGB
SPREADS = (1.2, 4, 5)  # by these, each has about unit size in a photograph
REACH = 0.2  # what a unit of output changes
GRAIN = 0.4  # grains enter at this size, so they learn slower than tones, and gather less noise
WANDER = 30  # how far the noise usually lies from its mean place, on the grid
HUE = 0.4  # hues leave at this size, so they learn slower than light, and gather less of a cast
CLOSE_UP = 1.4  # the scale in training: a critic's few pixels would miss the grain
STEPS, EDGE = 2, 10  # of flat tones, from black to white; and how steep they are


def _flattened(images: Tensor) -> Tensor:
    """With their light in a few tones, as in a print."""
    light = images.mean(1, keepdim=True)
    steps = [(EDGE * (STEPS * light - i - 0.5)).sigmoid() for i in range(STEPS)]
    return images + (torch.stack(steps).mean(0) - light)


class _Head(nn.Module):
    """A linear map beside a perceptron. Both start at zero."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self.direct = nn.Parameter(torch.zeros(outputs, inputs))
        for weight in self.second.parameters():
            nn.init.zeros_(weight)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = F.silu(mixed(self.first.weight, maps, self.first.bias))
        return mixed(self.direct, maps) + mixed(self.second.weight, hidden, self.second.bias)


class MaterialModule(Edit):
    """Reads colours from the features, paints them anew, and writes the change back."""

    kind = "material"
    has_scale = True
    wander: Tensor

    def __init__(self, channels: int, hidden: int, wanders: bool, flat: float = 0) -> None:
        """If it `wanders`, the noise lies by the image's colours, and so differs between seeds."""
        super().__init__()
        self.settings = {"channels": channels, "hidden": hidden, "wanders": wanders}
        self.local, self.flat = not wanders, flat
        self.washes, self.inks = (nn.Parameter(torch.zeros(len(each))) for each in (WASHES, INKS))
        self.light, self.hue = _Head(3 + len(GRAINS), hidden, 1), _Head(3 + len(TINTS), hidden, 2)
        self.colours = Colours(channels)
        self.register_buffer("wander", torch.randn(3 * 4 * 4, 2) * wanders)

    @property
    def flat(self) -> float:
        """How far its light is drawn to a few tones."""
        return self.settings.get("flat", 0)

    @flat.setter
    def flat(self, share: float) -> None:
        self.settings.pop("flat", None)
        self.settings |= {"flat": share} if share else {}

    def calibrate(self, model: ImageModel, layer: str, seeds: Sequence[int]) -> None:
        self.colours.calibrate(model, layer, seeds)
        if not self.local:
            spread = self._moves(model.pictures(seeds).cpu()).std(0)
            self.wander *= WANDER / spread.clamp(min=0.01)

    def _moves(self, images: Tensor) -> Tensor:
        return resized(images.detach(), 4).flatten(1) @ self.wander

    def _grains(self, small: Tensor, corner: Corner) -> Grains:
        """An image at a time, each of which then stays in a CPU's cache."""
        moves = [(0, 0)] * len(small) if self.local else self._moves(small).round().long().tolist()
        found = [
            grains_of(image[None], (corner[0] + down, corner[1] + right))
            for image, (down, right) in zip(small, moves, strict=True)
        ]
        return found[0] if len(found) == 1 else Grains(*map(torch.cat, zip(*found, strict=True)))

    def _shares(self) -> Tensor:
        shares = self.washes.clamp(min=0)
        return shares / shares.sum().clamp(min=1)

    def _cover(self) -> Tensor:
        washed = self._shares().sum()
        return washed + (1 - washed) * self.flat

    @property
    def cover(self) -> float:
        return self._cover().item()

    def painted(self, colours: Tensor, small: Tensor, found: Grains) -> Tensor:
        """Images in this material, given the same at the grid's size and the grains of those."""
        size, shares = colours.shape[2:], self._shares()
        opponents, kept = colours.new_tensor(OPPONENTS), 1 - shares.sum()
        wash = mixed(torch.kron(shares[None], torch.eye(3).to(shares)), found.washes)
        tones = mixed(colours.new_tensor(SPREADS)[:, None] * opponents, wash + kept * small - 0.5)
        inputs = torch.cat([tones, GRAIN * found.grains], 1)
        change = torch.cat([self.light(inputs), HUE * self.hue(inputs[:, : 3 + len(TINTS)])], 1)
        paint = upsampled(wash + mixed(REACH * opponents.T, change), size) + kept * colours
        paint = paint.lerp(_flattened(paint), self.flat) if self.flat else paint
        # Lines are cut out at the finer of the two sizes, and so stay sharp.
        lines = upsampled(found.inks, max(size, found.inks.shape[2:])).clamp(0, 1)
        first, second, third = (1 - self.inks.clamp(0, 1)[:, None, None] * lines).split(1, 1)
        return paint * resized(first * second * third, size)

    def placed(self, x: Tensor, corner: Corner, side: float, scale: float) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            colours = self.colours(x)
            if self.training:  # anywhere in the noise
                corner, scale = divmod(torch.initial_seed() % 2**24, 2**12), CLOSE_UP
            small, place = on_grid(colours, corner, side, scale)
            painted = self.painted(colours, small, self._grains(small, place))
            kept = 1 - self._cover()
            return self.colours.features(painted - kept * colours, 1 - kept).addcmul_(x, kept)


def on_grid(
    colours: Tensor, corner: Corner, side: float, scale: float = 1
) -> tuple[Tensor, Corner]:
    """Images, and their corner, on the grid on which grains are found."""
    zoom = min(SIDE / side, FINEST) / scale
    size = [max(4, round(zoom * length)) for length in colours.shape[2:]]
    small = resized(colours, size).nan_to_num().clamp(0, 1)
    return small, (round(zoom * corner[0]), round(zoom * corner[1]))
