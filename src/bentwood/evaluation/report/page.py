"""An evaluation as one HTML file that needs no other."""

import base64
import heapq
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.core.files import atomic
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.methods.table import PLAIN
from bentwood.evaluation.report.figures import Row, Scores, pairs
from bentwood.evaluation.report.plots import Panel, bars, plot
from bentwood.evaluation.templates import pages

MOST_PAIRS = 100  # of the most changed, and as many spoiled ones again
THUMBNAIL = 384


def _inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _thumbnail(file: Path) -> str:
    with Image.open(file) as image:
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        image.save(content := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return _inline(content.getvalue(), "jpeg")


def _outcome(plain: Scores, steered: Scores) -> str:
    names = {(False, True): "fixed", (True, False): "spoiled", (False, False): "wrong"}
    return names.get((plain["right"], steered["right"]), "same")


def _gallery(folder: Folder, method: str) -> Iterator[dict[str, Any]]:
    arm = Arm(method)

    def most_changed(outcome: str | None) -> list[tuple[float, int]]:
        found = (
            (b["change"], i) for i, a, b in pairs(folder, arm) if outcome in (None, _outcome(a, b))
        )
        return heapq.nlargest(MOST_PAIRS, found)

    shown = {index for _, index in most_changed(None) + most_changed("spoiled")}
    chosen = (pair for pair in pairs(folder, arm) if pair[0] in shown)
    for index, plain, steered in sorted(chosen, key=lambda pair: -pair[2]["change"]):
        sides = [
            scores | {"method": name, "source": _thumbnail(folder.image(index, Arm(name)))}
            for name, scores in ((PLAIN, plain), (method, steered))
        ]
        yield steered | {"outcome": _outcome(plain, steered), "sides": sides}


def _trade_off(curve: Sequence[Row]) -> list[Panel]:
    measures = {
        "Guidance scale": lambda row: row.scale,
        "Share of images right": lambda row: row.right and row.right.value,
        "Text-image score": lambda row: row.text and row.text.value,
        "Fréchet distance": lambda row: row.frechet,
    }
    scale, right, text, frechet = measures
    panels = []
    for x, y in ((scale, right), (scale, text), (text, frechet)):
        lines: dict[str, list[Any]] = {}
        for row in curve:
            if None not in (point := (measures[x](row), measures[y](row))):
                lines.setdefault(row.method, []).append(point)
        if lines:
            panels.append(Panel(x, y, lines))
    return panels


def save_report(folder: Folder, rows: Sequence[Row], verdict: str) -> None:
    table = [row for row in rows if row.scale is None]
    rights = {row.method: row.right for row in table if row.right}
    panels = _trade_off([row for row in rows if row.scale])
    stream = pages.get_template("report.html").stream(
        settings=folder.settings,
        verdict=verdict,
        rows=table,
        bars=rights and _inline(bars(rights, "Images right"), "png"),
        curve=panels and _inline(plot(panels), "png"),
        gallery=_gallery(folder, table[1].method),
        most=MOST_PAIRS,
    )
    with atomic(folder.path / "report.html") as scratch:
        stream.dump(str(scratch), "utf-8")
