"""Small random pipelines of the real diffusion transformers' classes."""

import inspect
import string
from functools import cache

import diffusers
import torch
from transformers import CLIPTextModelWithProjection, Gemma2Config, Gemma2Model, GemmaTokenizer

from recipes.text import WORDS, frozen_t5, small_t5_tokenizer
from tests import tiny
from tests.tiny import WIDTH

TOKENS = 24
t5_tokenizer = cache(lambda: small_t5_tokenizer(512))


def gemma_tokenizer():
    """A word is one token after a space, and falls into letters at the start of a text."""
    letters = ["▁", "\n", *string.ascii_letters, *string.punctuation]
    merges = {(f"▁{word[:i]}", word[i]): 0 for word in WORDS for i in range(len(word))}
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *letters, *map("".join, merges)]
    vocab = {token: index for index, token in enumerate(tokens)}
    return GemmaTokenizer(vocab, list(merges), add_bos_token=True)


def vae(**changes):
    model = tiny.parts()["vae"]
    model.register_to_config(**changes)
    return model


def peaked(transformer):
    """Maps in which the detector finds regions."""
    for name, parameter in transformer.named_parameters():
        if name.endswith(("attn.to_q.weight", "attn2.to_q.weight")):
            parameter.data *= 12
        if name.endswith(("attn.norm_q.weight", "attn2.norm_q.weight", "attn2.norm_k.weight")):
            parameter.data *= 3
    return transformer.eval()


def unbinned(pipe):
    """Its usual sizes begin at 256 px."""
    pipe.image_processor.classify_height_width_bin = lambda *size, **_: size
    return tiny.quiet(pipe)


def sd3(kind=diffusers.StableDiffusion3Pipeline, t5=True, **changes):
    autoencoder = vae(shift_factor=0.06, scaling_factor=1.5)
    config = {"sample_size": 16, "in_channels": 4, "out_channels": 4, "num_layers": 4}
    config |= {"attention_head_dim": 8, "num_attention_heads": 2, "caption_projection_dim": 16}
    config |= {"joint_attention_dim": 3 * WIDTH, "pooled_projection_dim": 2 * WIDTH}
    transformer = peaked(diffusers.SD3Transformer2DModel(**config | changes))
    clips = [tiny.text_encoder(CLIPTextModelWithProjection) for _ in range(2)]
    third = (frozen_t5(t5_tokenizer(), 3 * WIDTH, 1), t5_tokenizer()) if t5 else (None, None)
    texts = clips[0], tiny.tokenizer(), clips[1], tiny.tokenizer(), *third
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    return tiny.quiet(kind(transformer, scheduler, autoencoder, *texts))


def flux(kind=diffusers.FluxPipeline, schnell=False):
    autoencoder = vae(shift_factor=0.12, scaling_factor=0.36)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=WIDTH,
        pooled_projection_dim=WIDTH,
        guidance_embeds=not schnell,
        axes_dims_rope=(4, 6, 6),
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=not schnell)
    t5 = frozen_t5(t5_tokenizer(), WIDTH, 1), t5_tokenizer()
    texts = tiny.text_encoder(), tiny.tokenizer(), *t5
    return tiny.quiet(kind(scheduler, autoencoder, *texts, peaked(transformer)))


def pixart(kind=diffusers.PixArtSigmaPipeline):
    autoencoder = vae()
    transformer = diffusers.PixArtTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        num_layers=4,
        cross_attention_dim=24,
        caption_channels=WIDTH,
        sample_size=32,
    )
    texts = t5_tokenizer(), frozen_t5(t5_tokenizer(), WIDTH, 1)
    scheduler = diffusers.DPMSolverMultistepScheduler()
    return unbinned(kind(*texts, autoencoder, peaked(transformer), scheduler))


def sana(sprint=False):
    torch.manual_seed(0)
    blocks = {
        "block_types": ("ResBlock", "EfficientViTBlock"),
        "block_out_channels": (8, 8),
        "layers_per_block": (1, 1),
        "qkv_multiscales": ((), (5,)),
    }
    halves = {f"{half}_{key}": blocks[key] for key in blocks for half in ("encoder", "decoder")}
    autoencoder = diffusers.AutoencoderDC(
        latent_channels=4, attention_head_dim=2, scaling_factor=0.41, **halves
    )
    transformer = diffusers.SanaTransformer2DModel(
        in_channels=4,
        out_channels=4,
        num_attention_heads=2,
        attention_head_dim=8,
        num_layers=4,
        num_cross_attention_heads=2,
        cross_attention_head_dim=8,
        cross_attention_dim=16,
        caption_channels=WIDTH,
        sample_size=32,
        patch_size=2,
        guidance_embeds=sprint,
        qk_norm="rms_norm_across_heads" if sprint else None,
    )
    words = gemma_tokenizer()
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "head_dim": 8}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    texts = words, Gemma2Model(Gemma2Config(vocab_size=len(words), **sizes)).eval()
    parts = *texts, autoencoder.eval(), peaked(transformer)
    flow = {"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": 3.0}
    if sprint:
        pipe = diffusers.SanaSprintPipeline(*parts, diffusers.SCMScheduler())
    else:
        pipe = diffusers.SanaPipeline(*parts, diffusers.DPMSolverMultistepScheduler(**flow))
    pipe.check_inputs = lambda *_, **__: None  # it insists on the real autoencoder's 32 px cells
    return unbinned(pipe)


def small_options(pipe):
    """Those that keep a transformer's call small, where its pipeline has them."""
    options = {"max_sequence_length": TOKENS}
    options |= {"complex_human_instruction": ["Draw a pear.", "Prompt: "]}
    options |= {"intermediate_timesteps": None}
    known = inspect.signature(pipe.__call__).parameters
    return {name: value for name, value in options.items() if name in known}


FAMILIES = {
    "sd": tiny.sd,
    "sdxl": tiny.sdxl,
    "sd3": sd3,
    "sd3.5-no-t5": lambda: sd3(t5=False, dual_attention_layers=(0, 1), qk_norm="rms_norm"),
    "flux": flux,
    "flux-schnell": lambda: flux(schnell=True),
    "pixart-sigma": pixart,
    "pixart-alpha": lambda: pixart(diffusers.PixArtAlphaPipeline),
    "sana": sana,
    "sana-sprint": lambda: sana(sprint=True),
}
