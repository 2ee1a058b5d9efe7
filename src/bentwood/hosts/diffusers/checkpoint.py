"""Read a single file of weights, as Stability, AUTOMATIC1111, ComfyUI or a GGUF tool wrote it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from bentwood.core.errors import UnsupportedError
from bentwood.core.files import under
from bentwood.models.torch_files import read_torch

DENOISER = "model.diffusion_model."
_SCALES = (".scale_weight", ".weight_scale")
_NOT_WEIGHTS = (*_SCALES, ".scale_input", ".input_scale", ".comfy_quant", "scaled_fp8")

Weights = dict[str, Tensor]


def _gguf(path: Path) -> Weights:
    """Matrices stay quantised. diffusers cannot run any other tensor so, nor a reshaped one."""
    import gguf
    from diffusers.quantizers.gguf.utils import GGUFParameter

    reader, weights = gguf.GGUFReader(path, "c"), {}
    for tensor in reader.tensors:
        kind, shape = tensor.tensor_type, tensor.shape[::-1].tolist()
        original = reader.get_field(f"comfy.gguf.orig_shape.{tensor.name}")
        matrix = len(shape) == 2 and tensor.name.endswith(".weight") and not original
        values = torch.from_numpy(tensor.data)
        if kind.name == "BF16":
            values = values.view(torch.bfloat16)
        elif values.dtype == torch.uint8 and matrix:
            weights[tensor.name] = GGUFParameter(values, quant_type=kind)
            continue
        elif values.dtype == torch.uint8:
            values = torch.from_numpy(gguf.dequantize(tensor.data, kind))
        weights[tensor.name] = values.reshape(original.contents() if original else shape)
    return weights


def _pickled(path: Path) -> Weights:
    content = read_torch(path, mmap=True)
    content = content.get("state_dict", content)
    return {name: value for name, value in content.items() if isinstance(value, Tensor)}


def is_quantised(weight: Tensor) -> bool:
    return hasattr(weight, "quant_type")


def unscaled(weights: Weights, dtype: torch.dtype) -> Weights:
    """ComfyUI's scaled fp8 weights, multiplied out. Its other quantisations are refused."""
    plain = {name: value for name, value in weights.items() if not name.endswith(_NOT_WEIGHTS)}
    for name, value in weights.items():
        if name.endswith(_SCALES):
            weight = f"{name.rpartition('.')[0]}.weight"
            if plain[weight].is_floating_point() and value.numel() == 1:
                plain[weight] = (plain[weight].float() * value.float()).to(dtype)
                continue
        if name.endswith(_SCALES) or ".quant_state." in name or name.endswith(".qweight"):
            raise UnsupportedError(
                "The file is quantised in a way that only its own tool reads, such as NF4, FP4 or "
                "INT8; use the model's GGUF, fp8 or 16-bit file."
            )
    return plain


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    weights: Weights
    metadata: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Nothing in the file is run. Its weights are mapped, and read only when they are used."""
        suffix = path.suffix.lower()
        if suffix not in (".safetensors", ".sft"):
            return cls(path, _gguf(path) if suffix == ".gguf" else _pickled(path), {})
        with safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return cls(path, weights, file.metadata() or {})

    @property
    def denoiser(self) -> Weights:
        """A file of the denoiser alone may leave its prefix out."""
        return under(DENOISER, self.weights) or dict(self.weights)
