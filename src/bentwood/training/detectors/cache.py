"""A data set on disk, so that its maps are computed once."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bentwood.core.errors import InputError
from bentwood.core.files import digest, load_weights, save_weights
from bentwood.core.runs import paced, shared_work
from bentwood.training.detectors.examples import DataSet, Examples, joined

VERSION = 1
WINDOW = 16  # shards in memory at a time


class Cache:
    """The first `count` shards, in a folder named after everything that they depend on."""

    def __init__(self, root: Path, data: DataSet, count: int, key: Mapping[str, Any]) -> None:
        whole = json.dumps([VERSION, key, data.record, data.stamp], sort_keys=True)
        self.folder, self._data, self._count = root / digest({}, whole)[:24], data, count
        self._window = lru_cache(1)(self._load_window)

    def _file(self, index: int) -> Path:
        return self.folder / f"{index}.safetensors"

    def fill(self) -> None:
        def is_done(index: int) -> bool:
            return self._file(index).exists()

        everything = range(self._count)
        left = self._count - sum(map(is_done, everything))
        work = shared_work(everything, is_done)
        for index in paced(work, left, f"Computing maps into {self.folder}"):
            examples = self._data.shard(index)
            tensors = joined(examples)._asdict() if examples else {}
            if tensors and not tensors["maps"].isfinite().all():
                raise InputError("The model's attention is not finite; try --dtype fp32.")
            save_weights(self._file(index), "maps", VERSION, tensors, {})

    def _load(self, index: int) -> list[Examples]:
        try:
            tensors = load_weights(self._file(index), "maps", VERSION)[0]
        except InputError as error:
            raise InputError(f"{self._file(index)} is damaged; delete it and rerun.") from error
        return [Examples(**tensors)] if tensors else []

    def _load_window(self, number: int, seed: int) -> Examples:
        epoch, place = divmod(number, -(-self._count // WINDOW))
        order = np.random.default_rng([seed, epoch]).permutation(self._count)
        found: list[Examples] = []
        for index in np.roll(order, -place * WINDOW).tolist():
            if len(found := found + self._load(index)) == WINDOW:
                break
        if not found:
            raise InputError(
                "No image gave steady regions to learn from; train for more steps, "
                "or use prompts of objects that the model knows."
            )
        if not (window := joined(found)).boxes.any():
            raise InputError("Every box is too small to show in the maps; use larger objects.")
        return window

    def batch(self, step: int, size: int, seed: int) -> Examples:
        """Random examples from this step's window, picked by torch's generator."""
        window = self._window(step // WINDOW, seed)
        return window.rows(torch.randint(len(window.maps), (size,)))
