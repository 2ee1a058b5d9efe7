"""Load a stock diffusers pipeline from the hub, a folder, a checkpoint file, or the wheel."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch

from bentwood.core.devices import DTYPES, choose_device, choose_dtype
from bentwood.core.errors import InputError, check_choice, memory_errors
from bentwood.core.hooks import shadowed
from bentwood.hosts.diffusers.bases import SD2, base_of
from bentwood.hosts.diffusers.checkpoint import Checkpoint
from bentwood.hosts.diffusers.offload import offload_mode, place
from bentwood.hosts.diffusers.prediction import follow_marks, settle_sd2
from bentwood.hosts.diffusers.pretrained import load_pretrained, part_classes
from bentwood.hosts.diffusers.schedulers import SCHEDULERS, set_scheduler
from bentwood.hosts.diffusers.single_file import load_vae, parts_in
from bentwood.models import BUILTIN, DEFAULT_MODEL, lora_file
from bentwood.models.card import FOLDER
from bentwood.models.loading import loading, quiet_transformers

_OVERFLOW_IN_FP16 = ("Sana", "QwenImage", "ZImage")  # these transformers, or their text encoders
_LESS_MEMORY = "try --offload, --offload-mode group, --dtype bf16, or the model's GGUF file"


def _source(what: str, name: str, others: str) -> AbstractContextManager[str]:
    return loading(what, str(FOLDER) if name == BUILTIN else name, others)


@contextmanager
def _opened(model: str, base: str | None) -> Iterator[tuple[str, Checkpoint | None]]:
    """The folder or hub name with the model's index, and the single file, if it is one."""
    with _source("model", model, f"a diffusers folder, a checkpoint file or {BUILTIN!r}") as source:
        if not Path(source).is_file():
            if base:
                raise InputError(f"{model} is no single file, so it needs no base; leave it out.")
            yield source, None
            return
        checkpoint = Checkpoint.read(Path(source))
        base = base or base_of(checkpoint)
    with _source("base model", base, "a copy of it with --base") as source:
        yield source, checkpoint


def dtype_for(model: str, name: str | None, device: torch.device, base: str | None = None) -> str:
    """By default, transformers get bf16 where it is fast, since they were trained in it."""
    if name is not None or device.type == "cpu":
        return choose_dtype(name, device)
    with _opened(model, base) as (source, _):
        transformer = part_classes(source).get("transformer")
    if transformer is None:
        return choose_dtype(None, device)
    overflows = transformer.startswith(_OVERFLOW_IN_FP16)
    return choose_dtype(None, device, ["bf16"] if overflows else ["bf16", "fp16"])


@contextmanager
def _quietly(model: str) -> Iterator[None]:
    # diffusers would warn that the built-in autoencoder is of a class that it did not expect.
    logger = logging.getLogger("diffusers.pipelines.pipeline_utils")
    with quiet_transformers(), shadowed(logger, "disabled", model == BUILTIN), ExitStack() as stack:
        if diffusers.logging.is_progress_bar_enabled():
            diffusers.logging.disable_progress_bar()
            stack.callback(diffusers.logging.enable_progress_bar)
        yield


def _load(model: str, dtype: torch.dtype, base: str | None, vae: str | None) -> Any:
    with _quietly(model), _opened(model, base) as (source, checkpoint):
        part_classes(source)  # so that a fault of the model's is not laid to the VAE
        parts = {}
        if vae:
            with loading("VAE", vae, "a VAE's file or folder") as found:
                parts["vae"] = load_vae(found, source, dtype)
        if checkpoint is None:
            return load_pretrained(source, dtype, **parts)
        parts |= parts_in(checkpoint, source, dtype, vae=not vae)
        pipe = load_pretrained(source, dtype, **parts)
        pipe.register_to_config(_name_or_path=str(checkpoint.path))
        if source == SD2 and not base:
            settle_sd2(pipe)
        if "unet" in parts:
            follow_marks(pipe, checkpoint)
        return pipe


def _name(source: str | Path) -> str:
    """A `Path` is never a hub name, even if nothing is there."""
    missing = isinstance(source, Path) and not source.expanduser().exists()
    return str(Path(source).expanduser().absolute() if missing else source)


def lora_source(text: str) -> tuple[str, float]:
    """A file, folder or hub name, with an optional `:weight`."""
    source, _, weight = text.rpartition(":")
    weighted = weight.removeprefix("-").replace(".", "", 1).isdecimal()
    return (source, float(weight)) if weighted else (text, 1.0)


def _add_loras(pipe: Any, loras: Sequence[str]) -> None:
    names, weights = [f"lora{index}" for index in range(len(loras))], []
    for name, (source, weight) in zip(names, map(lora_source, loras), strict=True):
        weights.append(weight)
        with loading(
            "LoRA",
            str(lora_file(source)) if source.startswith(f"{BUILTIN}:") else source,
            "one that was made for this model",
        ) as found:
            path = Path(found)
            where = {"weight_name": path.name} if path.is_file() else {}
            pipe.load_lora_weights(str(path.parent) if where else found, name, **where)
            pipe.set_adapters(names[: len(weights)], weights)  # raises if no layer took it


@memory_errors(_LESS_MEMORY)
def load_pipeline(
    model: str | Path = DEFAULT_MODEL,
    *,
    device: str | None = None,
    dtype: str | None = None,
    scheduler: str | None = None,
    loras: Sequence[str] = (),
    offload: bool | str = False,
    base: str | Path | None = None,
    vae: str | Path | None = None,
) -> Any:
    """A stock pipeline, ready to call. `load_pipeline("builtin")` needs no download.

    Args:
        model: a hub name, a diffusers folder, a checkpoint or GGUF file, or "builtin".
        device: by default CUDA, then MPS, then the CPU.
        dtype: "fp32", "fp16" or "bf16"; by default half precision on a GPU.
        scheduler: a short name such as "euler", in place of the model's own.
        loras: files, folders or hub names, each with an optional ":weight".
        offload: "model" (or True), "group" or "sequential"; each needs less of the GPU's memory.
        base: for a single file, the hub name or folder with its configuration and missing parts.
        vae: a file, folder or hub name, in place of the model's own.
    """
    where, model = choose_device(device), _name(model)
    base, vae = (_name(source) if source else None for source in (base, vae))
    mode = offload_mode(offload, where)
    if scheduler is not None:
        check_choice("scheduler", scheduler, SCHEDULERS)
    pipe = _load(model, DTYPES[dtype_for(model, dtype, where, base)], base, vae)
    if scheduler:
        set_scheduler(pipe, scheduler)
    _add_loras(pipe, loras)
    place(pipe, where, mode)
    return pipe
