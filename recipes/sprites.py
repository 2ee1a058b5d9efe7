"""Cut the built-in things out of Noto Color Emoji: `python -m recipes.sprites FONT`.

The sheet is committed, so that the other recipes need no font and do not change with its version.
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

SHEET = Path(__file__).with_name("sprites.png")
SIDE = 96
# Neighbours in this list are the look-alike pairs.
EMOJI = {
    "cat": "🐱",
    "tiger": "🐯",
    "dog": "🐶",
    "bear": "🐻",
    "apple": "🍎",
    "pear": "🍐",
    "car": "🚗",
    "truck": "🚚",
}


def main(font_file: str) -> None:
    font = ImageFont.truetype(font_file, 109)  # the one size that the font has
    sheet = Image.new("RGBA", (SIDE * len(EMOJI), SIDE))
    for index, emoji in enumerate(EMOJI.values()):
        glyph = Image.new("RGBA", (160, 160))
        ImageDraw.Draw(glyph).text((8, 8), emoji, font=font, embedded_color=True)
        sheet.paste(ImageOps.pad(glyph.crop(glyph.getbbox()), (SIDE, SIDE)), (index * SIDE, 0))
    sheet.save(SHEET, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
