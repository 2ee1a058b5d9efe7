"""Build a pipeline's part from weights in their authors' layout."""

import re
from types import SimpleNamespace
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from diffusers.loaders import single_file_utils as converters
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES

from bentwood.hosts.diffusers.checkpoint import DENOISER, Weights, is_quantised, unscaled

# diffusers has no converter for PixArt. Where a name has several successors, it is split.
_PIXART = {
    r"^x_embedder": ["pos_embed"],
    r"^t_embedder\.mlp": ["adaln_single.emb.timestep_embedder"],
    r"^csize_embedder\.mlp": ["adaln_single.emb.resolution_embedder"],
    r"^ar_embedder\.mlp": ["adaln_single.emb.aspect_ratio_embedder"],
    r"embedder\.0": ["embedder.linear_1"],
    r"embedder\.2": ["embedder.linear_2"],
    r"^t_block\.1": ["adaln_single.linear"],
    r"^y_embedder\.y_proj\.fc": ["caption_projection.linear_"],
    r"^final_layer\.linear": ["proj_out"],
    r"^final_layer\.": [""],
    r"^blocks": ["transformer_blocks"],
    r"mlp\.fc1": ["ff.net.0.proj"],
    r"mlp\.fc2": ["ff.net.2"],
    r"cross_attn\.proj": ["attn2.to_out.0"],
    r"cross_attn\.q_linear": ["attn2.to_q"],
    r"cross_attn\.kv_linear": ["attn2.to_k", "attn2.to_v"],
    r"attn\.proj": ["attn1.to_out.0"],
    r"attn\.qkv": ["attn1.to_q", "attn1.to_k", "attn1.to_v"],
}


def _pixart(weights: Weights) -> Weights:
    for pattern, successors in _PIXART.items():
        for name in [name for name in weights if re.search(pattern, name)]:
            pieces = weights.pop(name).chunk(len(successors))
            weights |= zip((re.sub(pattern, new, name) for new in successors), pieces, strict=True)
    return weights


def _converted(weights: Weights, config: dict[str, Any]) -> Weights:
    """For the classes that have no `from_single_file`. diffusers' own layout stays as it is."""
    if "t_block.1.weight" in weights:
        return _pixart(weights)
    if "decoder.middle.0.residual.0.gamma" in weights:  # Qwen-Image's VAE is Wan's
        return dict(converters.convert_wan_vae_to_diffusers(weights))
    if "decoder.mid.attn_1.q.weight" in weights:  # FLUX.2's, which keeps quant_conv in its halves
        weights = {re.sub(r"^\w+coder\.(?=\w*quant_conv)", "", k): v for k, v in weights.items()}
        return weights | dict(converters.convert_ldm_vae_checkpoint(weights, config))
    return weights


def _dequantised(weights: Weights) -> Weights:
    if not any(map(is_quantised, weights.values())):
        return weights
    from diffusers.quantizers.gguf.utils import dequantize_gguf_tensor

    return {name: dequantize_gguf_tensor(value) for name, value in weights.items()}


def _check_whole(missing: list[str]) -> None:
    if missing:
        raise ValueError(f"it lacks {min(missing)}")


def diffusers_part(name: str, weights: Weights, base: str, part: str, dtype: torch.dtype) -> Any:
    """A model of the class `name`, with the configuration of the base's `part`."""
    kind, weights = getattr(diffusers, name), unscaled(weights, dtype)
    if name in SINGLE_FILE_LOADABLE_CLASSES:
        quantised = any(map(is_quantised, weights.values()))
        gguf = diffusers.GGUFQuantizationConfig(compute_dtype=dtype) if quantised else None
        if "input_blocks.0.0.weight" in weights:
            weights = {DENOISER + key: value for key, value in weights.items()}
        return kind.from_single_file(
            weights, config=base, subfolder=part, torch_dtype=dtype, quantization_config=gguf
        )
    config = kind.load_config(base, subfolder=part)
    if "pos_embed" in weights:  # PixArt comes in several sizes, and this tells which
        side = round(weights["pos_embed"].shape[1] ** 0.5) * config["patch_size"]
        if side != config["sample_size"]:
            config |= {"sample_size": side, "interpolation_scale": side / 64}
    with init_empty_weights():
        model = kind.from_config(config)
    weights = _converted(_dequantised(weights), config)
    _check_whole(model.load_state_dict(weights, strict=False, assign=True).missing_keys)
    return torch.nn.Module.to(model, dtype).eval()  # diffusers' own `to` warns of any cast


def text_encoder(name: str, weights: Weights, base: str, part: str, dtype: torch.dtype) -> Any:
    """A CLIP or T5 model, from transformers' or OpenCLIP's layout."""
    kind, weights = getattr(transformers, name), _dequantised(unscaled(weights, dtype))
    config = kind.config_class.from_pretrained(base, subfolder=part)
    if "ln_final.weight" in weights:
        weights = converters.convert_open_clip_checkpoint(
            SimpleNamespace(config=config), weights, ""
        )
    elif name == "CLIPTextModelWithProjection":  # SD 3's files leave the first one's out
        weights.setdefault("text_projection.weight", torch.eye(config.hidden_size))
    model, info = kind.from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
    )
    _check_whole(info["missing_keys"])
    return model
