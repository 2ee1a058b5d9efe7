"""Lay images out in a labelled grid."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

GAP = 10
LINE = 22
INK, PAPER = (30, 30, 34), (250, 249, 246)
MOST_LINES = 4


def enlarged(image: Image.Image, side: int = 192) -> Image.Image:
    """The image, scaled up if it is too small to carry a label."""
    factor = max(1, round(side / max(image.size)))
    size = (image.width * factor, image.height * factor)
    return image.resize(size, Image.Resampling.LANCZOS)


def fitted(image: Image.Image, side: int) -> Image.Image:
    """The image with its longer side at `side`. Enlarged pixels stay square."""
    factor = side / max(image.size)
    width, height = (max(1, round(factor * length)) for length in image.size)
    method = Image.Resampling.NEAREST if factor > 1 else Image.Resampling.LANCZOS
    return image.resize((width, height), method)


def sheet(
    rows: Sequence[Sequence[Image.Image]], columns: Sequence[str], labels: Sequence[str] = ()
) -> Image.Image:
    """Images of one size, with a title over each column and a label beside each row."""
    font = ImageFont.load_default(17)
    width, height = rows[0][0].size

    def wrapped(text: str, room: int) -> str:
        return textwrap.fill(text, max(8, room // 9), max_lines=MOST_LINES, placeholder="...")

    titles = [wrapped(title, width) for title in columns]
    texts = [wrapped(label, 160) for label in labels]
    top = 2 * GAP + LINE * max(title.count("\n") + 1 for title in titles)
    widest = max((font.getlength(line) for t in texts for line in t.split("\n")), default=-GAP)
    left = 2 * GAP + int(widest)
    size = (left + len(columns) * (width + GAP), top + len(rows) * (height + GAP))
    page = Image.new("RGB", size, PAPER)
    pen = ImageDraw.Draw(page)
    for x, title in enumerate(titles):
        middle = left + x * (width + GAP) + width / 2
        pen.text((middle, top - GAP), title, INK, font, "md", align="center")
    for y, row in enumerate(rows):
        if texts:
            pen.text((GAP, top + y * (height + GAP) + height / 2), texts[y], INK, font, "lm")
        for x, image in enumerate(row):
            page.paste(image, (left + x * (width + GAP), top + y * (height + GAP)))
    return page


def grid(images: Sequence[Image.Image], titles: Sequence[str], across: int = 8) -> Image.Image:
    """Images of one size, each under its own title, in rows of `across`."""
    starts = range(0, len(images), across)
    pages = [sheet([images[i : i + across]], titles[i : i + across]) for i in starts]
    size = max(page.width for page in pages), sum(page.height for page in pages)
    whole, top = Image.new("RGB", size, PAPER), 0
    for page in pages:
        whole.paste(page, (0, top))
        top += page.height
    return whole
