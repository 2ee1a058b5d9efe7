"""CLIP and SigLIP, which put images and texts on one sphere."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bentwood.core.devices import DTYPES, choose_device, has_fast_bf16
from bentwood.core.errors import InputError, UnsupportedError, check_choice
from bentwood.media.images import resized
from bentwood.models.loading import loading, quiet_transformers


def _tokens_first(_: nn.Module, args: tuple[Tensor]) -> tuple[Tensor]:
    """In any other layout, SigLIP's frozen pooling head copies its weights for every token."""
    return (args[0].transpose(0, 1).contiguous().transpose(0, 1),)


def pixel_statistics(source: str, device: torch.device | None = None) -> list[Tensor]:
    """The (3, 1, 1) mean and deviation by which a vision model's input is normalised."""
    from transformers import ImageProcessingMixin

    processor = ImageProcessingMixin.get_image_processor_dict(source)[0]
    keys = "image_mean", "image_std"
    return [torch.tensor(processor[key], device=device).view(3, 1, 1) for key in keys]


class Critic:
    """A frozen CLIP or SigLIP model, by hub name or folder. Embeddings have unit length."""

    def __init__(self, name: str, *, device: str | None = None, dtype: str | None = None) -> None:
        from transformers import AutoConfig, AutoModel, AutoTokenizer

        self.name, self.device = str(name), choose_device(device)
        dtype = dtype or ("bf16" if has_fast_bf16(self.device) else "fp32")
        check_choice("training dtype", dtype, ("fp32", "bf16"))
        self.dtype = DTYPES[dtype]
        with (
            loading("critic", self.name, "a CLIP or SigLIP folder", "config.json") as source,
            quiet_transformers(),
        ):
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            if config.model_type not in ("clip", "siglip"):
                raise UnsupportedError(
                    f"{name} is a {config.model_type} model; name a whole CLIP or SigLIP model."
                )
            self.tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self.mean, self.std = pixel_statistics(source, self.device)
            model = AutoModel.from_pretrained(source, dtype=torch.float32)
        self.model: Any = model.to(self.device).eval().requires_grad_(False)
        # One text, cut if it is too long, and remembered.
        self.text = lru_cache(1024)(lambda text: self.texts([text], cut=True)[0])
        self.size: int = config.vision_config.image_size
        self.model.vision_model.to(self.dtype)
        if config.model_type == "siglip":
            self.model.vision_model.head.register_forward_pre_hook(_tokens_first)
        else:
            self.model.visual_projection.to(self.dtype)

    @torch.no_grad()
    def texts(self, texts: Sequence[str], *, cut: bool = False) -> Tensor:
        """A text that is too long for the critic raises, unless it may be `cut`."""
        room = self.model.config.text_config.max_position_embeddings
        texts = [text.lower() for text in texts]
        for text in () if cut else texts:
            if (length := len(self.tokenizer(text, verbose=False).input_ids)) > room:
                raise InputError(
                    f"The prompt {text[:40]!r}... has {length} tokens, and the critic reads "
                    f"{room}; shorten it, or give it as several prompts."
                )
        # SigLIP was trained with every text padded to full length, and with no mask.
        ids = self.tokenizer(
            texts, padding="max_length", max_length=room, truncation=True, return_tensors="pt"
        )
        features = self.model.get_text_features(input_ids=ids.input_ids.to(self.device))
        return F.normalize(features.pooler_output, dim=-1)

    def pictures(self, images: Tensor) -> Tensor:
        """Embed images (n, 3, height, width) in [0, 1], differentiably."""
        images = images.to(self.device)
        if images.shape[2:] != (self.size, self.size):
            images = resized(images, self.size)
        pixels = ((images - self.mean) / self.std).to(self.dtype)
        features = self.model.get_image_features(pixel_values=pixels)
        return F.normalize(features.pooler_output.float(), dim=-1)
