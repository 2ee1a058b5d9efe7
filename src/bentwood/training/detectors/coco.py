"""A COCO annotation file, streamed into an index on disk, so that its size costs no memory."""

import codecs
import hashlib
import math
import random
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import ijson
from torch import Tensor

from bentwood.core.errors import InputError, first_line
from bentwood.detection import Box
from bentwood.media.images import read_image

MAX_BYTES = 4 * 2**30
_IDS = int, float, str  # pandas writes 2.0 for 2
_TABLES = """
    CREATE TABLE images (id PRIMARY KEY, file, width, height, shuffle);
    CREATE TABLE boxes (image, label, crowd, x0, y0, x1, y1);
"""
_SCENES = """
    CREATE INDEX by_image ON boxes (image);
    CREATE TABLE scenes AS SELECT id, file, width, height FROM images
        WHERE id IN (SELECT image FROM boxes) ORDER BY shuffle;
"""
_SPECKS = """
    SELECT count(*), total(min((x1 - x0) * width, (y1 - y0) * height) < 1.001)
    FROM boxes JOIN images ON image = id WHERE NOT crowd
"""


@dataclass(frozen=True)
class Scene:
    """One image. Every label is a key of both `boxes` and `crowds`."""

    file: Path
    size: tuple[float, float]  # the width and height that its boxes were drawn on
    boxes: dict[str, list[Box]]
    crowds: dict[str, list[Box]]

    def image(self) -> Tensor:
        """Some tools draw boxes on the upright image, and COCO's own on the stored one."""
        for upright in (True, False):
            image = read_image(self.file, "white", upright=upright)
            height, width = image.shape[1:]
            if math.isclose(width / height, self.size[0] / self.size[1], rel_tol=0.03):
                return image
        raise InputError(
            f"{self.file} is not in the shape of its annotation, {self.size[0]:g} x "
            f"{self.size[1]:g}; correct one of them."
        )


def _field(item: dict[str, Any], key: str, *kinds: type) -> Any:
    if key not in item:
        raise ValueError(f"has no {key}")
    if not isinstance(item[key], kinds):
        raise ValueError(f"has the {key} {str(item[key])[:40]!r}")
    return item[key]


def _box(bbox: list[Any], width: float, height: float) -> Box:
    numbers = len(bbox) == 4 and all(isinstance(value, int | float) for value in bbox)
    if not numbers or min(bbox[2:]) < 0:
        raise ValueError(f"has the bbox {str(bbox)[:60]}, which is not [x, y, width, height]")
    x, y, w, h = bbox
    if x > width or y > height or x + w < 0 or y + h < 0:
        raise ValueError(f"has the bbox {bbox}, which lies outside its image")
    return max(x / width, 0), max(y / height, 0), min((x + w) / width, 1), min((y + h) / height, 1)


class Coco:
    """The images that have objects, in a seeded order. Opening it checks every record."""

    def __init__(self, file: str | Path, images: str | Path, seed: int = 0) -> None:
        self.file, self._folder = Path(file).expanduser(), Path(images).expanduser()
        if not self._folder.is_dir():
            raise InputError(f"There is no folder {images}; name the one that holds the images.")
        self._db = sqlite3.connect("", check_same_thread=False)  # a temporary file
        self._db.executescript(_TABLES)
        self._labels: dict[float | str, str] = {}
        self._rng, self._stamp = random.Random(seed), hashlib.sha256()
        try:
            if self.file.stat().st_size > MAX_BYTES:
                raise InputError(f"{file} is over {MAX_BYTES // 2**30} GB; split it.")
            with self.file.open("rb") as stream:
                self.digest = hashlib.file_digest(stream, "sha256").hexdigest()
            self._read("categories", "category", self._add_category)
            self._read("images", "image", self._add_image)
            self._read("annotations", "annotation", self._add_annotation)
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}; check the path.") from error
        except (ijson.JSONError, UnicodeError) as error:
            raise InputError(
                f"{file} is not UTF-8 JSON{self._last_record()} ({first_line(error)[:80]}); "
                "correct it, or name a COCO instances file."
            ) from error
        self._check_boxes()
        self._db.executescript(_SCENES)
        self._length, total = (
            self._db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("scenes", "images")
        )
        self.empty: int = total - self._length  # images with no object
        self.stamp = self._stamp.hexdigest()  # changes when an image file does

    def _check_boxes(self) -> None:
        count, specks = self._db.execute(_SPECKS).fetchone()
        if not count:
            raise InputError(
                f"Every box in {self.file} is a crowd, which teaches nothing; "
                "set iscrowd to 0 on single objects."
            )
        if 2 * specks > count:
            raise InputError(
                f"{specks} of the {count} boxes in {self.file} are a pixel wide or less, as when "
                "they run from 0 to 1; give them in pixels."
            )

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with self.file.open("rb") as stream:
            stream.seek(3 * (stream.read(3) == codecs.BOM_UTF8))
            yield stream

    def _records(self, section: str) -> Iterator[Any]:
        with self._opened() as stream:
            yield from ijson.items(stream, f"{section}.item", use_float=True)

    def _last_record(self) -> str:
        """Where a broken file stops being JSON, as at a NaN."""
        place, numbers = "", Counter[str]()
        with self._opened() as stream, suppress(ijson.JSONError, UnicodeError):
            for path, event, value in ijson.parse(stream):
                section, _, rest = path.partition(".")
                if (rest, event) == ("item", "start_map"):
                    numbers[section] += 1
                    place = f" at entry {numbers[section]} of {section}"
                elif rest == "item.id":
                    place += f", id {value}"
        return place

    def _read(self, section: str, what: str, add: Any) -> None:
        number = 0
        for number, item in enumerate(self._records(section), 1):
            try:
                if not isinstance(item, dict):
                    raise ValueError("is not an object")
                add(item)
            except (ValueError, OverflowError) as error:
                named = isinstance(item, dict) and "id" in item
                name = f"{what} {item['id']}" if named else f"entry {number} of {section}"
                raise InputError(
                    f"In {self.file}, {name} {error}; correct or remove it."
                ) from error
        if not number:
            raise InputError(f"{self.file} has no {section}; name a COCO instances file.")

    def _add_category(self, item: dict[str, Any]) -> None:
        label = " ".join(_field(item, "name", str).replace("_", " ").split())
        if not label:
            raise ValueError("has an empty name")
        if self._labels.setdefault(_field(item, "id", *_IDS), label) != label:
            raise ValueError("is listed twice")

    def _add_image(self, item: dict[str, Any]) -> None:
        name = _field(item, "file_name", str).replace("\\", "/")
        size = [_field(item, side, int, float) for side in ("width", "height")]
        if min(size) <= 0:
            raise ValueError(f"has the size {size}")
        if not (path := self._folder / name).is_file():
            raise ValueError(f"names {path}, which is missing")
        self._stamp.update(f"{(stat := path.stat()).st_size} {stat.st_mtime_ns} ".encode())
        row = _field(item, "id", *_IDS), name, *size, self._rng.random()
        if not self._db.execute("INSERT OR IGNORE INTO images VALUES (?,?,?,?,?)", row).rowcount:
            raise ValueError("is listed twice")

    def _add_annotation(self, item: dict[str, Any]) -> None:
        image, category = (_field(item, key, *_IDS) for key in ("image_id", "category_id"))
        size = self._db.execute("SELECT width, height FROM images WHERE id=?", [image]).fetchone()
        if size is None:
            raise ValueError(f"names the image {image!r}, which is not listed")
        if category not in self._labels:
            raise ValueError(f"names the category {category!r}, which is not listed")
        crowd = bool(_field(item, "iscrowd", int, float)) if "iscrowd" in item else False
        row = image, self._labels[category], crowd, *_box(_field(item, "bbox", list), *size)
        self._db.execute("INSERT INTO boxes VALUES (?,?,?,?,?,?,?)", row)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Scene:
        found = self._db.execute("SELECT * FROM scenes WHERE rowid=?", [position + 1]).fetchone()
        if found is None:
            raise IndexError(position)
        image, name, width, height = found
        rows = self._db.execute("SELECT * FROM boxes WHERE image=?", [image]).fetchall()
        labels = sorted({row[1] for row in rows})
        boxes, crowds = (
            {label: [row[3:] for row in rows if row[1:3] == (label, crowd)] for label in labels}
            for crowd in (False, True)
        )
        return Scene(self._folder / name, (width, height), boxes, crowds)
