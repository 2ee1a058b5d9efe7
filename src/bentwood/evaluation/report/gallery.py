"""Every image of an evaluation, as the data from which the report's script builds its pairs."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.report.figures import pairs

# By whether plain's image is right, and whether the method's is.
OUTCOMES = {
    (False, True): "fixed",
    (True, False): "spoiled",
    (False, False): "wrong",
    (True, True): "right",
}
FILTERS = {
    "all": "All",
    "fixed": "Fixed",
    "spoiled": "Spoiled",
    "wrong": "Still wrong",
    "right": "Still right",
    "unchecked": "Not checked",
}
THUMBNAIL = 320
EMBEDDED_BYTES = 24_000_000  # past these, the page reads images from the evaluation's folder
SPOILED_SHARE = 4  # spoiled pairs are embedded this many times as deep as any other kind

Entry = dict[str, Any]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _thumbnail(file: Path) -> str:
    with Image.open(file) as image:
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        image.save(content := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return data_url(content.getvalue(), "jpeg")


def _entries(folder: Folder, arm: Arm) -> Iterator[Entry]:
    for index, plain, scores in pairs(folder, arm):
        yield {key: scores[key] for key in ("right", "seen", "change")} | {
            "outcome": OUTCOMES.get((plain["right"], scores["right"]), "unchecked"),
            "file": folder.image(index, arm).relative_to(folder.path).as_posix(),
        }


def _by_urgency(plain: Sequence[Entry], others: Sequence[Sequence[Entry]]) -> Iterator[Entry]:
    """The top of every filter of every method comes before the rest of any."""
    ranked = []
    for entries in others:
        depths = dict.fromkeys(FILTERS, 0.0)
        for before, after in sorted(
            zip(plain, entries, strict=True), key=lambda p: -p[1]["change"]
        ):
            outcome = after["outcome"]
            depths[outcome] += 1 / SPOILED_SHARE if outcome == "spoiled" else 1
            ranked.append((depths[outcome], before, after))
    for _, *pair in sorted(ranked, key=lambda item: item[0]):
        yield from pair


def gallery(folder: Folder) -> dict[str, Any]:
    """`images` has a list for each method, plain's first, and in it an entry for each case."""
    names = folder.settings["method_order"]
    plain, *others = images = [list(_entries(folder, Arm(name))) for name in names]
    room = EMBEDDED_BYTES
    for entry in _by_urgency(plain, others):
        if room > 0 and "thumbnail" not in entry:
            entry["thumbnail"] = _thumbnail(folder.path / entry["file"])
            room -= len(entry["thumbnail"])
    cases = [
        {key: str(scores[key]) for key in ("prompt", "seed")}  # a script would round a large seed
        for _, scores, _ in pairs(folder, Arm(names[0]))
    ]
    return {"methods": names, "cases": cases, "images": images}
