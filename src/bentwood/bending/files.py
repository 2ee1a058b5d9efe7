"""The bend file. `docs/formats.md` gives its format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from bentwood.bending.canvas import CanvasModule, TiledModule
from bentwood.bending.layers import Layer
from bentwood.bending.material import MaterialModule
from bentwood.bending.modules import BendingModule
from bentwood.bending.operations import Operation
from bentwood.bending.stage import Stage
from bentwood.core.errors import InputError
from bentwood.core.files import digest, load_weights, save_weights, under, unpacking
from bentwood.models.origin import Origin

VERSION = 4
EDITS = {
    edit.kind: edit
    for edit in (BendingModule, CanvasModule, TiledModule, MaterialModule, Operation)
}


def _packed(origin: Origin, stages: Sequence[Stage]) -> tuple[dict[str, Tensor], dict[str, str]]:
    tensors, records = {}, []
    for i, stage in enumerate(stages):
        for key, tensor in stage.edit.state_dict().items():
            tensors[f"stages.{i}.edit.{key}"] = tensor.to("cpu", copy=True)
        if stage.mask is not None:
            tensors[f"stages.{i}.mask"] = stage.mask.clone()
        plain = {name: getattr(stage, name) for name in ("recipe", "strength", "channels")}
        edit = {"kind": stage.edit.kind, "edit": stage.edit.settings}
        noise = {"noise": stage.noise} if stage.noise else {}
        scale = {"scale": stage.scale} if stage.scale != 1 else {}
        records.append({"layer": asdict(stage.layer), **edit, **plain, **noise, **scale})
    return tensors, {"generator": json.dumps(asdict(origin)), "stages": json.dumps(records)}


def bend_checksum(origin: Origin, stages: Sequence[Stage]) -> str:
    tensors, metadata = _packed(origin, stages)
    return digest(tensors, "".join(metadata.values()))


def write_bend(
    path: Path,
    origin: Origin,
    stages: Sequence[Stage],
    training: Mapping[str, Tensor] | None = None,
) -> None:
    """Write the bend, with the state that an unfinished training needs to go on."""
    if path.exists():
        try:
            load_weights(path, "bend", VERSION)
        except InputError as error:
            raise InputError(
                f"{path} exists and is not a bend that this version reads; choose another name."
            ) from error
    tensors, metadata = _packed(origin, stages)
    tensors |= {f"training.{key}": tensor.cpu() for key, tensor in (training or {}).items()}
    metadata["checksum"] = digest(tensors, "".join(metadata.values()))
    save_weights(path, "bend", VERSION, tensors, metadata)


def read_bend(path: Path) -> tuple[Origin, tuple[Stage, ...], dict[str, Tensor]]:
    """The bend's origin and stages, and its training state if it is unfinished."""
    with unpacking(path, "bend", VERSION, ("generator", "stages")) as (tensors, (model, records)):
        stages = []
        for i, saved in enumerate(records):
            with torch.device("meta"):
                edit = EDITS[saved["kind"]](**saved["edit"])
            edit.load_state_dict(under(f"stages.{i}.edit.", tensors), assign=True)
            layer = Layer(**saved["layer"] | {"shape": tuple(saved["layer"]["shape"])})
            channels = saved["channels"] and tuple(saved["channels"])
            mask, noise = tensors.get(f"stages.{i}.mask"), saved.get("noise")
            controls = saved["strength"], channels, mask, noise and tuple(noise)
            stages.append(Stage(layer, edit, saved["recipe"], *controls, saved.get("scale", 1.0)))
        return Origin(**model), tuple(stages), under("training.", tensors)
