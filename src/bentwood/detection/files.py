"""The detector file. `docs/formats.md` gives its format."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from bentwood.core.errors import InputError
from bentwood.core.files import digest, save_weights, unpacking
from bentwood.detection.network import Network
from bentwood.detection.trained import Detector, Reading
from bentwood.models import BUILTIN, WEIGHTS
from bentwood.models.origin import Origin

VERSION = 1
_FIELDS = ("model", "layers", "network", "recipe")


def _packed(detector: Detector) -> tuple[dict[str, Tensor], dict[str, str]]:
    network = detector.network
    parts = asdict(detector.origin), detector.reading.layers, network.settings, detector.recipe
    return network.state_dict(), dict(zip(_FIELDS, map(json.dumps, parts), strict=True))


def checksum(detector: Detector) -> str:
    tensors, metadata = _packed(detector)
    return digest(tensors, "".join(metadata.values()))


def save_detector(detector: Detector, path: Path) -> None:
    tensors, metadata = _packed(detector)
    save_weights(path, "detector", VERSION, tensors, metadata | {"checksum": checksum(detector)})


def load_detector(source: str | Path | Detector) -> Detector:
    """Open a detector file. `"builtin"` is the built-in model's."""
    if isinstance(source, Detector):
        return source
    if not isinstance(source, str | Path):
        raise InputError(f"{type(source).__name__} is not a detector; give one, or its file.")
    path = WEIGHTS / "detector.safetensors" if source == BUILTIN else Path(source).expanduser()
    with unpacking(path, "detector", VERSION, _FIELDS) as (tensors, fields):
        model, layers, settings, recipe = fields
        with torch.device("meta"):
            network = Network(**settings)
        network.load_state_dict(tensors, assign=True)
        return Detector(network.eval(), Reading(layers, network.kind), Origin(**model), recipe)
