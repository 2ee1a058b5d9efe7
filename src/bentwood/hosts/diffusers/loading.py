"""Load a stock diffusers pipeline from the hub, a folder, a checkpoint file, or the wheel."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.loaders.single_file_utils import (
    infer_diffusers_model_type,
    load_single_file_checkpoint,
)

from bentwood.core.devices import DTYPES, choose_device, choose_dtype
from bentwood.core.errors import InputError, UnsupportedError, check_choice, first_line
from bentwood.core.hooks import shadowed
from bentwood.hosts.diffusers.schedulers import SCHEDULERS, set_scheduler
from bentwood.models import BUILTIN, DEFAULT_MODEL
from bentwood.models.card import FOLDER
from bentwood.models.loading import loading, quiet_transformers

_FILE_PIPELINES = {
    "v1": "StableDiffusionPipeline",
    "v2": "StableDiffusionPipeline",
    "xl_base": "StableDiffusionXLPipeline",
    "playground-v2-5": "StableDiffusionXLPipeline",
}


def _from_file(path: str, dtype: Any) -> Any:
    kind = infer_diffusers_model_type(checkpoint := load_single_file_checkpoint(path))
    if kind not in _FILE_PIPELINES or not any(k.startswith("model.diffusion") for k in checkpoint):
        raise UnsupportedError(
            f"{path} is not a whole text-to-image checkpoint; use one of SD 1.x, 2.x or XL, "
            "or a diffusers folder."
        )
    del checkpoint
    return getattr(diffusers, _FILE_PIPELINES[kind]).from_single_file(path, dtype=dtype)


def _from_folder(source: str, dtype: Any) -> Any:
    """diffusers imports whichever libraries a model's index names, so look at the names first."""
    for part in diffusers.DiffusionPipeline.load_config(source).values():
        library = part[0] if isinstance(part, list) and part else None
        if library not in (None, "diffusers", "transformers", "stable_diffusion"):
            raise UnsupportedError(
                f"{source} asks to import {library!r}; load it in Python and pass it to guide()."
            )
    return diffusers.DiffusionPipeline.from_pretrained(source, dtype=dtype)


def _source(model: str) -> AbstractContextManager[str]:
    others = f"a diffusers folder, a checkpoint file or {BUILTIN!r}"
    return loading("model", str(FOLDER) if model == BUILTIN else model, others)


def dtype_for(model: str, name: str | None, device: torch.device) -> str:
    """On CUDA, transformers get bf16 by default, since some of them overflow in fp16."""
    if name is None and device.type == "cuda":
        with _source(model) as source:
            whole = Path(source).is_file()
            if not whole and "transformer" in diffusers.DiffusionPipeline.load_config(source):
                return "bf16"
    return choose_dtype(name, device)


def _load(model: str, dtype: Any) -> Any:
    # diffusers would warn that the built-in autoencoder is of a class that it did not expect.
    logger = logging.getLogger("diffusers.pipelines.pipeline_utils")
    with _source(model) as source, quiet_transformers(), ExitStack() as stack:
        stack.enter_context(shadowed(logger, "disabled", model == BUILTIN))
        if diffusers.logging.is_progress_bar_enabled():
            diffusers.logging.disable_progress_bar()
            stack.callback(diffusers.logging.enable_progress_bar)
        return (_from_file if Path(source).is_file() else _from_folder)(source, dtype)


def lora_source(text: str) -> tuple[str, float]:
    """A file, folder or hub name, with an optional `:weight`."""
    source, _, weight = text.rpartition(":")
    weighted = weight.removeprefix("-").replace(".", "", 1).isdecimal()
    return (source, float(weight)) if weighted else (text, 1.0)


def _add_loras(pipe: Any, loras: Sequence[str]) -> None:
    names, weights = [f"lora{index}" for index in range(len(loras))], []
    for name, (source, weight) in zip(names, map(lora_source, loras), strict=True):
        weights.append(weight)
        path = Path(source).expanduser()
        where = {"weight_name": path.name} if path.is_file() else {}
        try:
            pipe.load_lora_weights(str(path.parent) if where else source, name, **where)
            pipe.set_adapters(names[: len(weights)], weights)  # raises if no layer took it
        except Exception as error:
            raise InputError(
                f"Cannot load the LoRA {source!r} ({first_line(error)[:200]}); "
                "check that it exists and was made for this model."
            ) from error


def load_pipeline(
    model: str = DEFAULT_MODEL,
    *,
    device: str | None = None,
    dtype: str | None = None,
    scheduler: str | None = None,
    loras: Sequence[str] = (),
    offload: bool = False,
) -> Any:
    """A stock pipeline, ready to call. `load_pipeline("builtin")` needs no download."""
    where = choose_device(device)
    if offload and where.type == "cpu":
        raise InputError("Offload moves a model between a GPU and the CPU; leave it off here.")
    if scheduler is not None:
        check_choice("scheduler", scheduler, SCHEDULERS)
    pipe = _load(str(model), DTYPES[dtype_for(str(model), dtype, where)])
    if scheduler:
        set_scheduler(pipe, scheduler)
    _add_loras(pipe, loras)
    if offload:
        pipe.enable_model_cpu_offload(device=where)
        return pipe
    return pipe.to(where)
