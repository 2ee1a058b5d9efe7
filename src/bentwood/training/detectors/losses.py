"""The detector's losses. Boxes are (..., 4) corners, and a box of zeros is padding.

Each loss takes the network's logits and boxes, the (n, most, 4) `truth`, and `ignored`, the
(n, 1, height, width) mask of crowds and specks, where confidence costs nothing.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.network import cell_centres

MIDDLE = 0.22  # the cells this near a box's centre, as a share of its side, answer for it
COORD, NO_OBJECT = 5.0, 0.5  # YOLOv1's weights


def _area(low: Tensor, high: Tensor) -> Tensor:
    return (high - low).clamp(min=0).prod(-1)


def overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and the generalised IoU of Rezatofighi et al."""
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    shared, hull = _area(high[..., :2], low[..., 2:]), _area(low[..., :2], high[..., 2:])
    union = _area(*a.chunk(2, -1)) + _area(*b.chunk(2, -1)) - shared
    return shared / union, shared / union - (hull - union) / hull


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.chunk(2, -1)
    return (low + high) / 2, high - low


def _answering(truth: Tensor, grid: Sequence[int], middle: float) -> tuple[Tensor, Tensor]:
    """The (n, cells) mask of the cells that answer for a box, and those cells' boxes."""
    centres, sides = _centres_and_sides(truth[:, None])
    reach = torch.maximum(middle * sides, 0.5001 / truth.new_tensor(grid[::-1]))
    distances = ((cell_centres(grid).to(truth)[:, None] - centres).abs() / reach).amax(-1)
    distance, nearest = distances.masked_fill(sides[..., 0] == 0, torch.inf).min(-1)
    answers = distance <= 1
    return answers, truth.take_along_dim(nearest[..., None], 1)[answers]


def yolo_loss(logits: Tensor, boxes: Tensor, truth: Tensor, ignored: Tensor) -> Tensor:
    """YOLOv1's squared errors, with no class term: the centre cell's best anchor answers."""
    answers, wanted = _answering(truth, grid := ignored.shape[2:], 0)
    iou, best = overlaps(boxes[answers].detach(), wanted[:, None])[0].max(-1)
    chosen = (*answers.nonzero(as_tuple=True), best)
    (centres, sides), (true_centres, true_sides) = map(_centres_and_sides, (boxes[chosen], wanted))
    place = ((centres - true_centres) * truth.new_tensor(grid[::-1])).square().sum()
    size = (sides.sqrt() - true_sides.sqrt()).square().sum()
    target = torch.zeros_like(logits)
    weight = NO_OBJECT * ~ignored.flatten(1)[..., None].expand_as(logits)
    target[chosen], weight[chosen] = iou, 1
    confidence = (weight * (logits.sigmoid() - target).square()).sum()
    return (COORD * (place + size) + confidence) / len(truth)


def dense_loss(logits: Tensor, boxes: Tensor, truth: Tensor, ignored: Tensor) -> Tensor:
    """Every cell in a box's middle answers: GIoU for the box, cross-entropy toward its IoU."""
    answers, wanted = _answering(truth, ignored.shape[2:], MIDDLE)
    iou, giou = overlaps(boxes[answers], wanted[:, None])
    target = torch.zeros_like(logits).index_put((answers,), iou.detach())
    weight = (answers | ~ignored.flatten(1))[..., None].float()
    confidence = F.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")
    return (confidence + 2 * (1 - giou).sum()) / answers.sum().clamp(min=1)
