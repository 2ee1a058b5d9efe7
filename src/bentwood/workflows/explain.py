"""Draw regions: each noun's map, box and mask over the steps."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from bentwood.guidance.report import DetectionStep, Report
from bentwood.media.sheets import sheet

MOST_COLUMNS = 7
SIDE = 160
MASK, BOX = (255, 255, 255), (60, 230, 255)


def _outlined(tile: Image.Image, detection: DetectionStep, index: int) -> Image.Image:
    mask = Image.fromarray(detection.regions.masks[index])
    inside = np.asarray(mask.resize(tile.size, Image.Resampling.NEAREST))
    tile = tile.convert("RGB")
    tile.paste(MASK, mask=Image.fromarray(inside & ~ndimage.binary_erosion(inside, iterations=2)))
    pen = ImageDraw.Draw(tile)
    for box in detection.regions.boxes[index]:
        corners = np.reshape(box, (2, 2)) * (tile.width - 1, tile.height - 1)
        pen.rectangle(corners.ravel().tolist(), outline=BOX)
    return tile


def _heat(detection: DetectionStep, index: int, size: tuple[int, int]) -> Image.Image:
    values = detection.maps[index] - detection.maps[index].min()
    grey = Image.fromarray((255 * values / (values.max() or 1)).astype(np.uint8))
    grey = grey.resize(size, Image.Resampling.NEAREST)
    return ImageOps.colorize(grey, (12, 8, 40), (252, 210, 70), (170, 50, 100))


def explain(report: Report, image: Image.Image) -> Image.Image:
    """A row for each object: its map with mask (white) and boxes (blue), then the image."""
    if not report.history:
        return sheet([[ImageOps.contain(image, (3 * SIDE, 3 * SIDE))]], [report.reason or ""])
    small = ImageOps.contain(image, (SIDE, SIDE), Image.Resampling.LANCZOS)
    picks = np.unique(np.linspace(0, len(report.history) - 1, MOST_COLUMNS).round().astype(int))
    shown = [report.history[pick] for pick in picks]
    rows = [
        [_outlined(_heat(seen, index, small.size), seen, index) for seen in shown]
        + [_outlined(small, shown[-1], index)]
        for index in range(len(report.objects))
    ]
    titles = [f"noise {seen.noise:.0f}" for seen in shown] + ["picture"]
    return sheet(rows, titles, [obj.text for obj in report.objects])
