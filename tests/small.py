"""Small generators and critics with random weights."""

import torch
import transformers
from torch import nn

from bentwood import Generator
from recipes.text import small_tokenizer


def network(seed=0):
    """32 px, in training mode, with running statistics, dropout and an in-place activation."""
    torch.manual_seed(seed)

    def up(before, after, stride=2):
        conv = nn.ConvTranspose2d(before, after, 4, stride, stride - 1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(True)]

    middle = [*up(8, 16, 1), nn.Dropout(0.2), *up(16, 12), *up(12, 8)]
    module = nn.Sequential()
    module.add_module("main", nn.Sequential(*middle, up(8, 3)[0], nn.Tanh()))
    with torch.no_grad():
        for _ in range(30):
            module(torch.randn(8, 8, 1, 1))
    return module


def generator(seed=0):
    return Generator(network(seed), lambda n: torch.randn(n, 8, 1, 1))


def save_critic(folder, kind, **vision):
    torch.manual_seed(0)
    tokenizer = small_tokenizer(32)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos")}
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | ids | {"vocab_size": len(tokenizer), "max_position_embeddings": 32},
        vision_config=vision or sizes | {"image_size": 32, "patch_size": 8},
    )
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    side = config.vision_config.image_size
    size = {"height": side, "width": side}
    processor = getattr(transformers, f"{kind}ImageProcessorPil")
    processor(size=size, do_center_crop=False).save_pretrained(folder)
    return str(folder)


def redness(pictures):
    """A loss that needs no critic."""
    return (pictures[:, 1:].mean(1) - pictures[:, 0]).mean()
