"""Pipelines at real models' widths and token counts, on random weights."""

import diffusers
import torch
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    T5Config,
    T5EncoderModel,
)

from recipes.text import small_t5_tokenizer, small_tokenizer

BLOCKS = 3  # of a transformer; the share of them that is read is larger than at the real depth


def _vae(widths=(128, 256, 512, 512), **options) -> diffusers.AutoencoderKL:
    return diffusers.AutoencoderKL(
        block_out_channels=widths,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
        sample_size=512,
        **options,
    )


def _t5(width: int = 4096) -> T5EncoderModel:
    """Only its output has the real size, so that it adds nothing to either time."""
    sizes = {"d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    return T5EncoderModel(T5Config(vocab_size=256, d_model=width, **sizes))


def sd15() -> diffusers.StableDiffusionPipeline:
    unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    scheduler = diffusers.DDIMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, steps_offset=1
    )
    parts = _vae(), CLIPTextModel(text), small_tokenizer(77), unet, scheduler
    return diffusers.StableDiffusionPipeline(*parts, None, None, None, False)


def flux() -> diffusers.FluxPipeline:
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=BLOCKS // 3, num_single_layers=BLOCKS - BLOCKS // 3
    )
    clip = CLIPTextModel(CLIPTextConfig(hidden_size=768, intermediate_size=8, num_hidden_layers=1))
    texts = clip, small_tokenizer(77), _t5(), small_t5_tokenizer(512)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    return diffusers.FluxPipeline(scheduler, _vae((32,) * 4), *texts, transformer)


def pixart() -> diffusers.PixArtSigmaPipeline:
    transformer = diffusers.PixArtTransformer2DModel(
        num_layers=BLOCKS, caption_channels=4096, use_additional_conditions=False
    )
    parts = _t5(), _vae((32,) * 4), transformer, diffusers.DPMSolverMultistepScheduler()
    return diffusers.PixArtSigmaPipeline(small_t5_tokenizer(512), *parts)


def sana() -> diffusers.SanaPipeline:
    """T5 stands in for Gemma."""
    scheduler = diffusers.DPMSolverMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
    )
    parts = _t5(2304), None, diffusers.SanaTransformer2DModel(num_layers=BLOCKS), scheduler
    return diffusers.SanaPipeline(small_t5_tokenizer(512), *parts)


MODELS = {make.__name__: make for make in (sd15, flux, pixart, sana)}


def sized(name: str, dtype: torch.dtype):
    torch.manual_seed(0)
    torch.set_default_dtype(dtype)  # a cast afterwards would set the peak of memory
    pipe = MODELS[name]()
    torch.set_default_dtype(torch.float32)
    return peaked(pipe)


def peaked(pipe):
    """Sharpen its maps, so that regions are found and editing is active."""
    for part in pipe.components.values():
        for key, weight in part.eval().named_parameters() if hasattr(part, "eval") else ():
            if key.endswith(("attn2.to_q.weight", "attn.to_q.weight", "attn.norm_q.weight")):
                weight.data *= 12
    return pipe
