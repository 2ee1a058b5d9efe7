"""What the bending benchmarks share: two generators, their prompts, and unseen seeds."""

from pathlib import Path

from bentwood import load_generator
from bentwood.media.sheets import sheet
from tests.fixtures.foreign import eyes

WORK = Path("build/bends")
SEEDS = range(1000, 1016)
MATERIALS = (
    "stained glass",
    "knitted wool",
    "moss and ferns",
    "molten lava",
    "blue and white porcelain",
)
GENERATORS = {
    "butterflies": (lambda: load_generator("builtin", device="cpu"), "a butterfly"),
    "eyes": (eyes, "an eye"),
}


def ranked_texts(prompt: str, subject: str) -> list[str]:
    """Six: the prompt, four other materials, and the unbent subject."""
    return [prompt, *[text for text in MATERIALS if text != prompt][:4], subject]


def save_sheet(name: str, generator, bends: dict, rows: int = 2) -> None:
    """All 16 seeds, unbent and under each bend."""
    groups, across = {"unbent": generator.images(SEEDS)}, len(SEEDS) // rows
    for label, bend in bends.items():
        with bend.attach(generator):
            groups[label] = generator.images(SEEDS)
    starts = range(0, len(SEEDS), across)
    lines = [pictures[i : i + across] for pictures in groups.values() for i in starts]
    labels = [label * (i == 0) for label in groups for i in starts]
    WORK.mkdir(parents=True, exist_ok=True)
    sheet(lines, [""] * across, labels).save(WORK / f"{name}.jpg", quality=90, subsampling=0)
