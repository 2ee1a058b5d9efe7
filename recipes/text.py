"""The small models' tokenizer and their frozen, random text encoder."""

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from recipes import scenes


def small_tokenizer(length: int) -> CLIPTokenizer:
    """CLIP's tokenizer, in which each caption word is one token and others fall into pieces."""
    letters = sorted(ByteLevel.alphabet())
    tokens = letters + [f"{letter}</w>" for letter in letters]
    merges: list[tuple[str, str]] = []

    def build() -> CLIPTokenizer:
        vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
        return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=length)

    words = [*scenes.THINGS, *(f"{thing}s" for thing in scenes.THINGS), *scenes.COLOURS]
    for word in words + " ".join([*scenes.OPENINGS, *scenes.JOINS, "an two"]).split():
        while len(pieces := build().tokenize(word)) > 1:
            merges.append((pieces[0], pieces[1]))
            if pieces[0] + pieces[1] not in tokens:
                tokens.append(pieces[0] + pieces[1])
    return build()


@torch.no_grad()
def frozen_encoder(tokenizer: CLIPTokenizer, width: int, layers: int, leak: float) -> CLIPTextModel:
    """A causal encoder whose attention adds earlier words to later ones, with gain `leak`."""
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        max_position_embeddings=tokenizer.model_max_length,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = CLIPTextModel(config).eval().requires_grad_(False)
    for name, parameter in encoder.named_parameters():
        if name.endswith("token_embedding.weight"):
            parameter.normal_()
        elif name.endswith("position_embedding.weight"):
            parameter.normal_(std=0.5)
        elif name.endswith(("q_proj.weight", "k_proj.weight")):
            parameter.normal_(std=width**-0.5)
        elif name.endswith("v_proj.weight"):
            parameter.copy_(torch.eye(width))
        elif name.endswith("out_proj.weight"):
            parameter.copy_(torch.eye(width) * leak / layers**0.5)
    return encoder
