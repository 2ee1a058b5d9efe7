"""Which model a pipeline is."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from bentwood.core.errors import UnsupportedError
from bentwood.core.files import digest
from bentwood.models import BUILTIN
from bentwood.models.card import FOLDER, Card, builtin_card


def _settings(config: Any) -> Any:
    fields = config.to_dict() if hasattr(config, "to_dict") else config
    return {key: value for key, value in fields.items() if not key.startswith("_")}


def card_of(pipe: Any) -> Card | None:
    """The card, if this pipeline was loaded as the built-in model."""
    return builtin_card() if Path(pipe.name_or_path or "") == FOLDER else None


def model_name(pipe: Any) -> str:
    """A short name for the model, without the folders above it."""
    return BUILTIN if card_of(pipe) else Path(pipe.name_or_path or type(pipe).__name__).name


def pipeline_digest(pipe: Any) -> str:
    """Of every weight, setting, LoRA scale and token, wherever the model was loaded from."""
    parts: list[Any] = []
    for name, part in sorted(pipe.components.items()):
        if hasattr(part, "config"):
            parts += [name, type(part).__name__, _settings(part.config)]
        if hasattr(part, "get_vocab"):
            parts += [part.get_vocab(), part.model_max_length]
        if isinstance(part, nn.Module):
            if any(weight.is_meta for weight in part.parameters()):
                raise UnsupportedError(
                    "Sequential offload hides the model's weights; use model or group offload."
                )
            adapted = [m for m in part.modules() if hasattr(m, "lora_A")]
            parts += [[m.scaling, m.active_adapters, m.disable_adapters] for m in adapted]
            parts.append(digest(part.state_dict()))
    return digest({}, json.dumps(parts, sort_keys=True, default=str))
