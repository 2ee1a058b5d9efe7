"""What was measured of detectors, as tables, a plot and JSON."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from bentwood.core.files import save_json
from bentwood.core.runs import result_name
from bentwood.evaluation.metrics.precision import Precision
from bentwood.evaluation.report.plots import Panel, plot
from bentwood.media.images import is_done, save_image

OVERLAP = "IoU with the final box"


def _table(title: str, columns: Mapping[str, Mapping[Any, str]]) -> str:
    levels = sorted({level for column in columns.values() for level in column})
    rows: list[Sequence[str]] = [["noise", *columns]]
    rows += [[f"{n:.0f}", *(column.get(n, "") for column in columns.values())] for n in levels]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  ".join(map(str.rjust, row, widths)) for row in rows), ""])


@dataclass(frozen=True)
class Figures:
    """Each is by detector, and then by noise level."""

    precision: dict[str, dict[int, Precision]]
    overlap: dict[str, dict[float, float]]

    def _series(self, of: Callable[[Precision], Any]) -> dict[str, dict[Any, Any]]:
        return {name: {n: of(p) for n, p in by.items()} for name, by in self.precision.items()}

    def tables(self) -> str:
        precision = self._series(lambda p: f"{p.map50:.3f} ({p.map:.3f})")
        overlap = {
            name: {n: f"{x:.3f}" for n, x in by.items()} for name, by in self.overlap.items()
        }
        titled: dict[str, Any] = {"mAP50 (mAP50:95)": precision, OVERLAP: overlap}
        return "\n".join(_table(title, columns) for title, columns in titled.items() if columns)

    def save(self, out: Path, settings: Mapping[str, Any]) -> list[Path]:
        """The names end in a digest of the figures, so that no earlier result is replaced."""
        content = {"settings": settings, **asdict(self)}
        image, data = (out / f"{result_name('detectors', content)}.{e}" for e in ("png", "json"))
        titled = {"mAP50": self._series(lambda p: p.map50), OVERLAP: self.overlap}
        lines = {y: {name: [*by.items()] for name, by in of.items()} for y, of in titled.items()}
        panels = [
            Panel("Noise level", y, lines[y], (1000, 0), (0, 1.02)) for y in lines if lines[y]
        ]
        if not is_done(image):
            save_json(data, content, indent=1)
            save_image(Image.open(io.BytesIO(plot(panels))), image, settings)
        return [image, data]
