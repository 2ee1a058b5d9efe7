"""What a stage does to a layer's maps."""

from typing import Any, ClassVar

from torch import Tensor, nn

Corner = tuple[int, int]


class Edit(nn.Module):
    """A trained module, or a hand operation. It keeps the maps' shape."""

    kind: ClassVar[str]  # its name in a bend file
    has_scale: ClassVar[bool] = False
    settings: dict[str, Any]  # the arguments that build it again
    local: bool  # it can act on tiles

    @property
    def cover(self) -> float:
        """The share of the image's finest detail that it paints over."""
        return 0

    def placed(self, x: Tensor, corner: Corner, side: float, scale: float) -> Tensor:
        """`x` edited, where it lies at `corner` in maps whose mean side is `side`."""
        return self(x)
