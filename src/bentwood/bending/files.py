"""The bend file. `docs/formats.md` gives its format."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from bentwood.bending.bend import Bend
from bentwood.bending.canvas import CanvasModule, TiledModule
from bentwood.bending.layers import Layer
from bentwood.bending.modules import BendingModule
from bentwood.bending.operations import Operation
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.core.files import digest, load_weights, save_weights, under, unpacking
from bentwood.models import SCENE_BENDS, SHIPPED_BENDS, WEIGHTS
from bentwood.models.origin import Origin

VERSION = 2
EDITS = {edit.kind: edit for edit in (BendingModule, CanvasModule, TiledModule, Operation)}


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    return digest(tensors, metadata["generator"] + metadata["stages"])


def _packed(bend: Bend) -> tuple[dict[str, Tensor], dict[str, str]]:
    tensors, stages = {}, []
    for i, stage in enumerate(bend.stages):
        for key, tensor in stage.edit.state_dict().items():
            tensors[f"stages.{i}.edit.{key}"] = tensor.to("cpu", copy=True)
        if stage.mask is not None:
            tensors[f"stages.{i}.mask"] = stage.mask.clone()
        plain = {name: getattr(stage, name) for name in ("recipe", "strength", "channels")}
        edit = {"kind": stage.edit.kind, "edit": stage.edit.settings}
        stages.append(
            {"layer": asdict(stage.layer), **edit, **plain}
            | ({"noise": stage.noise} if stage.noise else {})
        )
    return tensors, {"generator": json.dumps(asdict(bend.origin)), "stages": json.dumps(stages)}


def checksum(bend: Bend) -> str:
    return _checksum(*_packed(bend))


def save_bend(bend: Bend, path: Path, training: Mapping[str, Tensor] | None = None) -> None:
    """Write the bend, with the state that an unfinished training needs to go on."""
    if path.exists():
        try:
            load_weights(path, "bend", VERSION)
        except InputError as error:
            raise InputError(
                f"{path} exists and is not a bend that this version reads; choose another name."
            ) from error
    tensors, metadata = _packed(bend)
    tensors |= {f"training.{key}": tensor.cpu() for key, tensor in (training or {}).items()}
    metadata["checksum"] = _checksum(tensors, metadata)
    save_weights(path, "bend", VERSION, tensors, metadata)


def read_bend(path: Path) -> tuple[Bend, dict[str, Tensor]]:
    """The bend, and its training state if it is unfinished."""
    tensors, metadata = load_weights(path, "bend", VERSION)
    with unpacking(path):
        if metadata["checksum"] != _checksum(tensors, metadata):
            raise ValueError("its checksum is wrong")
        stages = []
        for i, saved in enumerate(json.loads(metadata["stages"])):
            with torch.device("meta"):
                edit = EDITS[saved["kind"]](**saved["edit"])
            edit.load_state_dict(under(f"stages.{i}.edit.", tensors), assign=True)
            layer = Layer(**saved["layer"] | {"shape": tuple(saved["layer"]["shape"])})
            channels = saved["channels"] and tuple(saved["channels"])
            mask = tensors.get(f"stages.{i}.mask")
            noise = saved.get("noise") and tuple(saved["noise"])
            stages.append(
                Stage(layer, edit, saved["recipe"], saved["strength"], channels, mask, noise)
            )
        origin = Origin(**json.loads(metadata["generator"]))
    return Bend(origin, tuple(stages)), under("training.", tensors)


def load_bend(path: str | Path) -> Bend:
    """Open a bend file, or a bend that ships, such as `"builtin:glass"`."""
    if path in [f"builtin:{name}" for name in (*SHIPPED_BENDS, *SCENE_BENDS)]:
        path = WEIGHTS / f"bend-{str(path).removeprefix('builtin:')}.safetensors"
    return read_bend(Path(path).expanduser())[0]
