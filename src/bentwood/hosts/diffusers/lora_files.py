"""Read a LoRA's file without touching the pipeline.

diffusers knows the formats, so it loads the file into a twin of the pipeline that has no weights.
"""

import re
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from bentwood.core.errors import BentwoodError, InputError, first_line
from bentwood.guidance.lora_updates import cannot_confine
from bentwood.hosts.diffusers.families.base import Family
from bentwood.hosts.diffusers.lora_updates import Updates, updates_of

REMEMBERED = 4  # files, for each model
ADAPTER = "object"
_OTHER_KINDS = re.compile(r"hada_|lokr_|oft_|lora_mid|\.diff(_b)?$|lora_controlnet")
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
    return twin


def _twin(family: Family) -> Any:
    pipe, twin = family.pipe, copy(family.pipe)
    for name, part in pipe.components.items():
        if isinstance(part, nn.Module):
            loadable = name in pipe._lora_loadable_modules
            part = getattr(part, "_orig_mod", part)
            vars(twin)[name] = _hollow(part, family.denoiser.dtype) if loadable else None
    return twin


def _load(family: Family, file: Path, tensors: dict[str, Tensor], changed: bool) -> Updates:
    twin, first = _twin(family), next(iter(tensors))
    denoiser = getattr(twin, family.part)
    if (file.parent / "adapter_config.json").exists() and first.startswith("base_model."):
        from peft import PeftModel

        PeftModel.from_pretrained(denoiser, file.parent, ADAPTER, torch_device="cpu")
    elif (
        first.startswith(tuple(f"{name}." for name, _ in denoiser.named_children()))
        and "lora_A" in first
    ):
        denoiser.load_lora_adapter(file.parent, None, adapter_name=ADAPTER, weight_name=file.name)
    elif first.startswith("base_model.model."):
        renamed = {k.replace("base_model.model", family.part, 1): v for k, v in tensors.items()}
        twin.load_lora_weights(renamed, ADAPTER)
    elif changed:
        twin.load_lora_weights(dict(tensors), ADAPTER)
    else:
        twin.load_lora_weights(str(file.parent), ADAPTER, weight_name=file.name)
    return updates_of(twin, ADAPTER, file.name)


def _magnitudes_as_lora(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """diffusers drops Kohya's DoRA magnitudes. As a LoRA of rank 1, it finds their layers."""
    lora = {}
    for stem in (key.removesuffix(".dora_scale") for key in tensors if key.endswith(".dora_scale")):
        down, up = tensors[f"{stem}.lora_down.weight"][:1], tensors[f"{stem}.lora_up.weight"][:, :1]
        magnitudes = tensors[f"{stem}.dora_scale"].reshape(-1, *[1] * (up.ndim - 1))
        by_output = len(tensors[f"{stem}.dora_scale"]) == len(up)
        lora[f"{stem}.lora_up.weight"] = magnitudes if by_output else 0 * up
        lora[f"{stem}.lora_down.weight"] = (
            0 * down if by_output else 0 * down + magnitudes.transpose(0, 1)
        )
        lora[f"{stem}.alpha"] = torch.tensor(1.0)
    return lora


def _size(updates: Updates, part: str) -> int:
    return sum(update.up.numel() for update in updates.get(part, {}).values())


def _updates(family: Family, file: Path) -> Updates:
    from diffusers.models.model_loading_utils import load_state_dict

    tensors = load_state_dict(str(file))
    if any(map(_OTHER_KINDS.search, tensors)):
        raise cannot_confine(file.name)
    dora = _magnitudes_as_lora(tensors)
    tensors = {key: value for key, value in tensors.items() if not key.endswith(".dora_scale")}
    updates = _load(family, file, tensors, bool(dora))
    ups = (
        v
        for k, v in tensors.items()
        if re.search(r"(up|_B)(\.\w+)?\.weight$", k) and not _TEXT.search(k)
    )
    if not updates or _size(updates, family.part) < sum(up.numel() for up in ups):
        raise ValueError("this model lacks some or all of its layers")
    for part, layers in _load(family, file, dora, True).items() if dora else ():
        for path, found in layers.items():
            up, down = (
                found.up.flatten(1),
                found.down.flatten(2)[..., 0] if found.down.ndim == 4 else found.down,
            )
            updates[part][path] = replace(updates[part][path], magnitudes=up if up.any() else down)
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
            with torch.random.fork_rng([]):  # PEFT draws the weights that it then replaces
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
