"""The objects' LoRAs, through the passes of one run."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from comfy.conds import CONDRegular
from torch import Tensor

from bentwood.detection.attention import Attention, Grid
from bentwood.guidance.lora_updates import adding
from bentwood.guidance.object_masks import ObjectMasks
from bentwood.guidance.session import Session
from bentwood.hosts.comfyui.families import Family
from bentwood.hosts.comfyui.loras import ObjectLora

_KEYS_AND_VALUES = "to_k", "to_v", "kv_linear"
_TEXT = re.compile(r"attn2\.to_[kv]|kv_linear|y_proj|context|txt_|add_._proj|to_add_out")
_MODULATION = re.compile(r"_mod\.|modulation|distilled_guidance")


class ObjectLoras:
    def __init__(self, family: Family, session: Session, loras: Mapping[str, ObjectLora]) -> None:
        self._family, self._loras, layers = family, loras, family.layers
        self._masks, self._length = ObjectMasks(session, layers), 0
        self._deltas: dict[str, dict[str, Tensor]] = {
            f"{name}.{part}": {}
            for name in (() if layers.joint else layers.levels)
            for part in _KEYS_AND_VALUES
        }

    def adapt_text(self, cond: dict[str, Any], offset: int | None) -> None:
        """Where the prompt begins at `offset`, each object's words become its LoRA's.

        No text may be repeated to another's length, as ComfyUI would do, since that dilutes them.
        """
        text = cond["model_conds"]["c_crossattn"].cond.clone()
        for key, lora in self._loras.items():
            if lora.words is not None and offset is not None:
                own = self._masks.tokens(key, text.shape[1])[0].nonzero()[:, 0]
                text[:, own] = lora.words[:, own - offset].to(text)
        cond["model_conds"] = cond["model_conds"] | {"c_crossattn": CONDRegular(text)}

    def begin_pass(self, grid: Grid, length: int, rows: Sequence[slice]) -> None:
        self._length = length
        self._masks.begin_pass(grid, length, rows)

    def _mask(self, layer: str, key: str, output: Tensor) -> Tensor | None:
        if _MODULATION.search(layer):  # one vector for the whole image, whatever its shape
            return self._masks.of(key, "image", output.flatten(1))
        if not _TEXT.search(layer):
            joint = layer.startswith("single_blocks")
            return self._masks.of(key, "joint" if joint else "image", output)
        by_row = output.reshape(-1, self._length, output.shape[-1])  # PixArt's is flat
        mask = self._masks.of(key, "text", by_row)
        return None if mask is None else mask.view(*output.shape[:-1], 1)

    def rereads(self, name: str) -> bool:
        """Whether a LoRA has just changed the text's keys or values in this cross-attention."""
        return any(self._deltas.get(f"{name}.{part}") for part in _KEYS_AND_VALUES)

    def reread(self, name: str, attention: Attention, output: Tensor) -> None:
        keys, values, fused = (self._deltas.get(f"{name}.{p}", {}) for p in _KEYS_AND_VALUES)
        for key in keys | values | fused:
            deltas: Sequence[Tensor | None] = keys.pop(key, None), values.pop(key, None)
            if key in fused:
                deltas = fused.pop(key).view(len(output), self._length, -1).chunk(2, -1)
            self._masks.reread(key, attention, output, deltas)

    def attached(self) -> AbstractContextManager[None]:
        updates = {key: lora.updates for key, lora in self._loras.items()}
        return adding(self._family.denoiser, updates, self._mask, self._deltas)
