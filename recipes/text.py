"""The small models' tokenizers and their frozen, random text encoders."""

import string
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
    T5Config,
    T5EncoderModel,
    T5Tokenizer,
)

from recipes import scenes

WORDS = [
    *scenes.THINGS,
    *(f"{thing}s" for thing in scenes.THINGS),
    *scenes.COLOURS,
    *" ".join([*scenes.OPENINGS, *scenes.JOINS, "an two"]).split(),
]


def small_tokenizer(length: int, words: Sequence[str] = WORDS) -> CLIPTokenizer:
    """CLIP's tokenizer, in which each caption word is one token and others fall into pieces."""
    letters = sorted(ByteLevel.alphabet())
    tokens = letters + [f"{letter}</w>" for letter in letters]
    merges: list[tuple[str, str]] = []

    def build() -> CLIPTokenizer:
        vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
        return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=length)

    for word in words:
        while len(pieces := build().tokenize(word)) > 1:
            merges.append((pieces[0], pieces[1]))
            if pieces[0] + pieces[1] not in tokens:
                tokens.append(pieces[0] + pieces[1])
    return build()


@torch.no_grad()
def frozen_encoder(
    tokenizer: CLIPTokenizer, width: int, layers: int, leak: float, kind: Any = CLIPTextModel
) -> Any:
    """A causal encoder whose attention adds earlier words to later ones, with gain `leak`."""
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=width,
        projection_dim=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        max_position_embeddings=tokenizer.model_max_length,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = kind(config).eval().requires_grad_(False)
    for name, parameter in encoder.named_parameters():
        if name.endswith("token_embedding.weight"):
            parameter.normal_()
        elif name.endswith("position_embedding.weight"):
            parameter.normal_(std=0.5)
        elif name.endswith(("q_proj.weight", "k_proj.weight", "text_projection.weight")):
            parameter.normal_(std=width**-0.5)
        elif name.endswith("v_proj.weight"):
            parameter.copy_(torch.eye(width))
        elif name.endswith("out_proj.weight"):
            parameter.copy_(torch.eye(width) * leak / layers**0.5)
    return encoder


def small_t5_tokenizer(length: int) -> T5Tokenizer:
    """T5's tokenizer, in which each caption word is one token and others fall into letters."""
    pieces = dict.fromkeys(["<pad>", "</s>", "<unk>"], 0.0)
    pieces |= dict.fromkeys(["▁", *string.ascii_letters, *string.punctuation], -5.0)
    pieces |= {f"▁{word}": -1.0 for word in WORDS}
    return T5Tokenizer(vocab=list(pieces.items()), extra_ids=0, model_max_length=length)


@torch.no_grad()
def frozen_t5(tokenizer: T5Tokenizer, width: int, leak: float) -> T5EncoderModel:
    """An encoder that adds nearby words to each word: earlier ones in one head, later in one."""
    config = T5Config(
        vocab_size=len(tokenizer), d_model=width, d_kv=width, d_ff=width, num_layers=1, num_heads=2
    )
    encoder = T5EncoderModel(config).eval().requires_grad_(False)
    encoder.shared.weight.normal_()
    block = encoder.encoder.block[0]
    attention = block.layer[0].SelfAttention
    attention.o.weight.normal_(std=leak * width**-0.5)
    # The first half of the buckets is for earlier words, by distance, and the second for later.
    falling, never = -0.5 * torch.arange(16.0), torch.full((16,), -10.0)
    biases = torch.cat([falling, never]), torch.cat([never, falling])
    attention.relative_attention_bias.weight.copy_(torch.stack(biases, 1))
    return encoder
