"""The built-in model, and others of its recipe, as ComfyUI's own classes.

ComfyUI's loaders know real architectures only, so these are put together from their folders.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import comfy.latent_formats
import comfy.model_base
import comfy.model_management
import comfy.model_patcher
import comfy.ops
import comfy.sd
import comfy.supported_models_base
import comfy.utils
import torch
from comfy import sd1_clip
from comfy.taesd import taesd
from safetensors.torch import load_file
from torch import nn
from transformers import PreTrainedTokenizerFast

WEIGHTS = "diffusion_pytorch_model.safetensors"


def _config(folder: Path) -> Any:
    return json.loads((folder / "config.json").read_text())


def _model(folder: Path, channels: int) -> Any:
    given = _config(folder)
    widths, heads = given["block_out_channels"], given["attention_head_dim"]

    class Operations(comfy.ops.disable_weight_init):  # type: ignore[misc]
        @staticmethod
        def GroupNorm(num_groups: int, num_channels: int, **options: Any) -> Any:
            groups = given["norm_num_groups"]  # ComfyUI's UNet always asks for 32
            return comfy.ops.disable_weight_init.GroupNorm(groups, num_channels, **options)

    unet = {"image_size": given["sample_size"], "in_channels": channels, "out_channels": channels}
    unet |= {"num_res_blocks": [1] * len(widths)}
    unet |= {"model_channels": widths[0], "channel_mult": [w // widths[0] for w in widths]}
    unet |= {"transformer_depth": [1] * len(widths), "transformer_depth_middle": 1}
    unet |= {"transformer_depth_output": [1] * 2 * len(widths), "legacy": False}
    unet |= {"context_dim": given["cross_attention_dim"], "dtype": torch.float32}
    unet |= {"use_spatial_transformer": True, "use_linear_in_transformer": True}
    config = comfy.supported_models_base.BASE(unet)
    config.unet_config["num_head_channels"] = 1  # each layer's heads are set below
    config.custom_operations, config.sample_size = Operations, given["sample_size"]
    config.latent_format.latent_channels = channels
    model = comfy.model_base.BaseModel(config, comfy.model_base.ModelType.V_PREDICTION)
    for module in model.modules():
        if hasattr(module, "attn2"):
            width = module.attn2.to_q.in_features
            module.n_heads = module.attn1.heads = module.attn2.heads = heads[widths.index(width)]
            module.d_head = module.attn1.dim_head = module.attn2.dim_head = width // module.n_heads
    names, weights = comfy.utils.unet_to_diffusers(unet), load_file(folder / WEIGHTS)
    model.diffusion_model.load_state_dict({names[key]: w for key, w in weights.items()})
    devices = (
        comfy.model_management.get_torch_device(),
        comfy.model_management.unet_offload_device(),
    )
    return comfy.model_patcher.ModelPatcher(model.eval(), *devices)


def _clip(folder: Path, embedding_folders: list[str] | None) -> Any:
    given = _config(folder / "text_encoder")
    window, ends = given["max_position_embeddings"], ("bos", "eos", "pad")
    special = dict(
        zip(("start", "end", "pad"), (given[f"{e}_token_id"] for e in ends), strict=True)
    )
    tokenizer = partial(
        sd1_clip.SDTokenizer,
        folder / "tokenizer",
        window,
        embedding_size=given["hidden_size"],
        tokenizer_class=PreTrainedTokenizerFast,
    )
    encoder = partial(sd1_clip.SDClipModel, textmodel_json_config=given, special_tokens=special)
    target = comfy.supported_models_base.ClipTarget(
        partial(sd1_clip.SD1Tokenizer, tokenizer=tokenizer),
        partial(sd1_clip.SD1ClipModel, clip_model=encoder),
    )
    clip = comfy.sd.CLIP(target, embedding_folders, model_options={"dtype": torch.float32})
    transformer = clip.cond_stage_model.clip_l.transformer
    tokens = transformer.get_input_embeddings()
    tokens.weight = nn.Parameter(tokens.weight[: given["vocab_size"]].clone(), False)
    transformer.text_model.load_state_dict(load_file(folder / "text_encoder/model.safetensors"))
    nn.init.eye_(transformer.text_projection.weight)
    return clip


def _vae(folder: Path) -> Any:
    """A TAESD of other sizes."""
    given, weights = _config(folder), load_file(folder / WEIGHTS)
    width, channels = given["decoder_block_out_channels"][0], given["latent_channels"]
    block, same = partial(taesd.Block, width, width), partial(taesd.conv, width, width, bias=False)
    encoder, decoder = (
        [taesd.conv(3, width)],
        [taesd.Clamp(), taesd.conv(channels, width), nn.ReLU()],
    )
    for stage, count in enumerate(given["num_encoder_blocks"]):
        encoder += [same(stride=2)] * bool(stage) + [block() for _ in range(count)]
    for stage, count in enumerate(given["num_decoder_blocks"]):
        decoder += [nn.Upsample(scale_factor=2), same()] * bool(stage)
        decoder += [block() for _ in range(count)]
    stock = taesd.TAESD(latent_channels=channels)
    vae = comfy.sd.VAE(stock.state_dict(), dtype=torch.float32)
    model = vae.first_stage_model
    model.taesd_encoder = nn.Sequential(*encoder, taesd.conv(width, channels))
    model.taesd_decoder = nn.Sequential(*decoder, taesd.conv(width, 3))
    for key, weight in weights.items():
        half, _, index, rest = key.split(".", 3)
        name = f"taesd_{half}.{int(index) + (half == 'decoder')}.{rest}"  # after its Clamp
        model.get_parameter(name).data.copy_(weight)
    vae.downscale_ratio = vae.upscale_ratio = 2 ** (len(given["num_decoder_blocks"]) - 1)
    return vae


def load_small(folder: Path, embedding_folders: list[str] | None = None) -> tuple[Any, Any, Any]:
    """The `MODEL`, `CLIP` and `VAE` of a v-prediction model from `recipes/text_to_image.py`."""
    vae = _vae(folder / "vae")
    return _model(folder / "unet", vae.latent_channels), _clip(folder, embedding_folders), vae
