"""An evaluation as one HTML file."""

from collections.abc import Sequence
from typing import Any

from bentwood.core.files import atomic
from bentwood.evaluation.folder import Folder
from bentwood.evaluation.report import figures
from bentwood.evaluation.report.figures import Row
from bentwood.evaluation.report.gallery import FILTERS, data_url, gallery
from bentwood.evaluation.report.glossary import (
    COLUMNS,
    Cell,
    Column,
    describe,
    meaning,
    task_columns,
)
from bentwood.evaluation.report.plots import Panel, plot
from bentwood.evaluation.templates import pages


def _measured(columns: Sequence[Column], rows: Sequence[Row]) -> dict[Column, list[Cell | None]]:
    """The cells of each column that has any. Plain's row is the first."""
    cells = {
        column: [None if column.paired and row is rows[0] else column.cell(row) for row in rows]
        for column in columns
    }
    return {column: found for column, found in cells.items() if any(found)}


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
    settings, images = folder.settings, gallery(folder)
    table = [row for row in rows if row.scale is None]
    columns, panels = _measured(COLUMNS, table), _trade_off([row for row in rows if row.scale])
    stream = pages.get_template("report.html").stream(
        settings=settings,
        verdict=verdict,
        rows=table,
        columns=columns,
        tasks=_measured(task_columns(table), table),
        meanings={column.title: meaning(column, settings) for column in columns},
        about={row.method: describe(row.method, settings) for row in table},
        verdicts={row.method: figures.verdict(table[0], row) for row in table[1:]},
        prompts=list(dict.fromkeys(case["prompt"] for case in images["cases"])),
        plots={f"{panel.y} against {panel.x}": data_url(plot([panel]), "png") for panel in panels},
        filters=FILTERS,
        gallery=images,
    )
    with atomic(folder.path / "report.html") as scratch:
        stream.dump(str(scratch), "utf-8")
