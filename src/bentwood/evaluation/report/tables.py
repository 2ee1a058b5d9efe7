"""An evaluation's figures as CSV and JSON."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from bentwood.core.files import atomic, save_json
from bentwood.evaluation.folder import Arm, Folder
from bentwood.evaluation.metrics.rates import Estimate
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


def _flat(row: Row, tasks: Iterable[str]) -> dict[str, Any]:
    """An estimate takes three columns, and each of `tasks` is one."""

    def spread(name: str, estimate: Estimate | None) -> dict[str, Any]:
        ends = {"": "value", "_low": "low", "_high": "high"}
        return {name + end: getattr(estimate, part, None) for end, part in ends.items()}

    flat: dict[str, Any] = {}
    for field in fields(row):
        value = getattr(row, field.name)
        if field.name == "tasks":
            for task in tasks:
                flat |= spread(f"task_{task}", value.get(task))
        else:
            flat |= (
                spread(field.name, value) if "Estimate" in str(field.type) else {field.name: value}
            )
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
                "task": scores.get("task"),
            }


def save_tables(folder: Folder, rows: Sequence[Row], verdict: str) -> None:
    settings = folder.settings
    labels = {key: settings[key] for key in ("check", "critic", "features")}
    save_csv(folder.path / "figures.csv", (_flat(row, rows[0].tasks) | labels for row in rows))
    save_csv(folder.path / "pictures.csv", _images(folder, rows))
    content = {"verdict": verdict, "settings": settings, "rows": list(map(asdict, rows))}
    save_json(folder.path / "figures.json", content, indent=1)
