"""Read a LoRA's file without touching the pipeline.

diffusers knows the formats, so it loads the file into a twin of the pipeline that has no weights.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from bentwood.core.errors import BentwoodError, InputError, first_line
from bentwood.core.hooks import shadowed
from bentwood.guidance.lora_updates import Update, cannot_confine
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.lora_updates import Updates, updates_of

REMEMBERED = 4  # files, for each model
ADAPTER = "object"
_OTHER_KINDS = re.compile(r"hada_|lokr_|oft_|lora_mid|\.diff(_b)?$|lora_controlnet")
_PEFT, _DORA = "base_model.model.", ".dora_scale"
_UP = re.compile(r"(up|_B)(\.\w+)?\.weight$")
_NESTED = re.compile(r"^(lora_te1?_)text_model_")
_TEXT = re.compile(r"lora_te|text_encoder")

_read: WeakKeyDictionary[nn.Module, dict[tuple[object, ...], Updates]] = WeakKeyDictionary()


def _hollow(model: Any, dtype: torch.dtype) -> nn.Module:
    """A model of the same class and shapes, whose weights take no memory."""
    with torch.device("meta"):
        if isinstance(model.config, dict):  # diffusers'; an IP-Adapter's trace would not build
            loaded = model.config.get("encoder_hid_dim_type") == "ip_image_proj"
            twin = type(model).from_config(
                {**model.config, **({"encoder_hid_dim_type": None} if loaded else {})}
            )
        else:
            twin = type(model)(model.config)
    for module in twin.modules():
        for name, weight in module.named_parameters(recurse=False):
            ones = torch.ones((), dtype=dtype).expand(weight.shape)
            setattr(module, name, nn.Parameter(ones, requires_grad=False))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros((), dtype=buffer.dtype).expand(buffer.shape))
    return twin


def _twin(family: Family) -> Any:
    pipe, twin = family.pipe, copy(family.pipe)
    for name, part in pipe.components.items():
        if isinstance(part, nn.Module):
            loadable = name in getattr(pipe, "_lora_loadable_modules", [family.part])
            part = getattr(part, "_orig_mod", part)
            vars(twin)[name] = _hollow(part, family.denoiser.dtype) if loadable else None
    return twin


@contextmanager
def _quietly() -> Iterator[None]:
    """diffusers would warn of each of the twin's parts that the file has no layers for."""
    loggers = map(logging.getLogger, ("diffusers.loaders.lora_base", "diffusers.loaders.peft"))
    with ExitStack() as stack:
        for logger in loggers:
            stack.enter_context(shadowed(logger, "disabled", True))
        yield


def _load(family: Family, file: Path, tensors: dict[str, Tensor], changed: bool) -> Updates:
    """Unless the tensors are `changed`, diffusers reads the file, for its metadata."""
    twin, first = _twin(family), next(iter(tensors))
    denoiser = getattr(twin, family.part)
    own_names = tuple(f"{name}." for name, _ in denoiser.named_children())
    if first.startswith(_PEFT) and (file.parent / "adapter_config.json").exists():
        from peft import PeftModel

        PeftModel.from_pretrained(denoiser, file.parent, ADAPTER, torch_device="cpu")
    elif first.startswith(own_names) and ".lora_" in first:  # from the denoiser's save_lora_adapter
        denoiser.load_lora_adapter(file.parent, None, adapter_name=ADAPTER, weight_name=file.name)
    elif changed or first.startswith(_PEFT):
        renamed = {key.replace(_PEFT, f"{family.part}."): value for key, value in tensors.items()}
        twin.load_lora_weights(renamed, ADAPTER)
    else:
        twin.load_lora_weights(str(file.parent), ADAPTER, weight_name=file.name)
    return updates_of(twin, ADAPTER, file.name)


def _magnitudes_as_lora(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """diffusers drops Kohya's DoRA magnitudes. As a LoRA of rank 1, it finds their layers."""
    lora: dict[str, Tensor] = {}
    for stem in (key.removesuffix(_DORA) for key in tensors if key.endswith(_DORA)):
        down = torch.zeros_like(tensors[f"{stem}.lora_down.weight"][:1])
        up = torch.zeros_like(tensors[f"{stem}.lora_up.weight"][:, :1])
        magnitudes = tensors[stem + _DORA]
        by_output = len(magnitudes) == len(up)
        (up if by_output else down[0]).movedim(0, -1).copy_(magnitudes.flatten())
        lora |= {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}
        lora[f"{stem}.alpha"] = torch.tensor(1.0)
    return lora


def _magnitudes(update: Update) -> Tensor:
    """What `_magnitudes_as_lora` has put into it."""
    by_input = update.down.reshape(1, update.down.shape[1], -1)[..., 0]
    return update.up.flatten(1) if update.up.any() else by_input


def _updates(family: Family, file: Path) -> Updates:
    from diffusers.models.model_loading_utils import load_state_dict

    tensors = load_state_dict(str(file))
    if any(map(_OTHER_KINDS.search, tensors)):
        raise cannot_confine(file.name)
    # transformers has flattened CLIP, and diffusers 0.39 then finds none of Kohya's names for it.
    flat = family.part == "unet" and not hasattr(family.pipe.text_encoder, "text_model")
    if renamed := flat and any(map(_NESTED.match, tensors)):
        tensors = {_NESTED.sub(r"\1", key): value for key, value in tensors.items()}
    dora = _magnitudes_as_lora(tensors)
    tensors = {key: value for key, value in tensors.items() if not key.endswith(_DORA)}
    changed = renamed or bool(dora)
    updates = _load(family, file, tensors, changed) if any(map(_UP.search, tensors)) else {}
    wanted = sum(v.numel() for k, v in tensors.items() if _UP.search(k) and not _TEXT.search(k))
    if not updates or sum(u.up.numel() for u in updates.get(family.part, {}).values()) < wanted:
        raise ValueError("this model lacks some or all of its layers")
    for part, layers in _load(family, file, dora, True).items() if dora else ():
        for name, found in layers.items():
            updates[part][name] = replace(updates[part][name], magnitudes=_magnitudes(found))
    return updates


def read_lora(family: Family, source: Path) -> Updates:
    """From a Kohya, diffusers or PEFT file, or from a folder that holds one."""
    files = sorted(source.glob("*.safetensors")) if source.is_dir() else [source]
    if len(files) != 1:
        raise InputError(f"{source} holds {len(files)} safetensors files; name the LoRA's own.")
    file, known = files[0], _read.setdefault(family.denoiser, {})
    stamp = file.resolve(), file.stat().st_mtime_ns, file.stat().st_size, family.denoiser.dtype
    if (updates := known.pop(stamp, None)) is None:
        try:
            with _quietly(), torch.random.fork_rng([]):  # PEFT draws weights, then replaces them
                updates = _updates(family, file)
        except BentwoodError:
            raise
        except Exception as error:
            raise InputError(
                f"Cannot load the LoRA {str(source)!r} ({first_line(error)[:200]}); "
                "check that it was made for this model."
            ) from error
    known[stamp] = updates
    if len(known) > REMEMBERED:
        del known[next(iter(known))]
    return updates
