"""An evaluation's figures as CSV and JSON."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from bentwood.core.files import atomic, save_json
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.report.figures import Row, pairs

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def save_csv(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        for number, record in enumerate(records):
            if number == 0:
                writer.writerow(record)
            writer.writerow(map(_cell, record.values()))


def _flat(row: Row) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for field in fields(row):
        value = getattr(row, field.name)
        if "Estimate" in str(field.type):
            ends = {"": "value", "_low": "low", "_high": "high"}
            flat |= {field.name + end: getattr(value, part, None) for end, part in ends.items()}
        else:
            flat[field.name] = value
    return flat


def _images(folder: Folder, rows: Sequence[Row]) -> Iterator[dict[str, Any]]:
    for arm in (Arm(row.method, row.scale) for row in rows):
        for index, _, scores in pairs(folder, arm):
            yield {"case": index, **asdict(arm)} | {
                **{key: scores.get(key) for key in ("prompt", "seed", "right", "seen", "text")},
                "objects": len(scores["present"]),
                "present": sum(scores["present"]),
                **{key: scores[key] for key in ("change", "seconds")},
                "file": folder.image(index, arm).relative_to(folder.path).as_posix(),
            }


def save_tables(folder: Folder, rows: Sequence[Row], verdict: str) -> None:
    settings = folder.settings
    labels = {key: settings[key] for key in ("check", "critic", "features")}
    save_csv(folder.path / "figures.csv", (_flat(row) | labels for row in rows))
    save_csv(folder.path / "pictures.csv", _images(folder, rows))
    content = {"verdict": verdict, "settings": settings, "rows": list(map(asdict, rows))}
    save_json(folder.path / "figures.json", content, indent=1)
