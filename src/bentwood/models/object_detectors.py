"""Mask2Former and DETR, which find objects in a finished image."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from bentwood.core.devices import choose_device
from bentwood.core.errors import InputError, UnsupportedError
from bentwood.models.critics import pixel_statistics
from bentwood.models.loading import loading, quiet_transformers

SHORT_SIDE, LONG_SIDE = 800, 1333  # at which both were tested on COCO
MASK_STRIDE = 32  # Mask2Former's input is padded to a multiple of it

# DETR's checkpoint holds timm's ResNet-50. transformers' own is that network under other names.
_KINDS = {"conv": "convolution", "bn": "normalization"}
_TIMM_NAMES = {
    **{rf"model\.{old}1\.": f"model.embedder.embedder.{new}." for old, new in _KINDS.items()},
    **{rf"model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.{k}{n + 1}\.": f".layer.{n}.{new}." for k, new in _KINDS.items() for n in range(3)},
    **{rf"\.downsample\.{n}\.": f".shortcut.{new}." for n, new in enumerate(_KINDS.values())},
}


@dataclass(frozen=True, eq=False)
class Instance:
    label: str
    score: float
    box: tuple[float, ...]  # x0, y0, x1, y1, in pixels
    mask: NDArray[np.bool_] | None = None  # (height, width); DETR has none


def _load(source: str) -> Any:
    import transformers

    config = transformers.PreTrainedConfig.get_config_dict(source)[0]
    options: dict[str, Any] = {}
    if (kind := config.get("model_type")) not in ("mask2former", "detr"):
        raise UnsupportedError(f"{source} is a {kind} model; name a Mask2Former or DETR model.")
    if config.get("backbone") == "resnet50" and not config.get("dilation"):
        resnet = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
        config = config | {"backbone": None, "backbone_config": resnet}
        options = {"config": transformers.DetrConfig(**config), "key_mapping": _TIMM_NAMES}
    network = (
        transformers.DetrForObjectDetection
        if kind == "detr"
        else transformers.Mask2FormerForUniversalSegmentation
    )
    model, info = network.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **options
    )
    # Mask2Former never reads the norm after Swin's last stage, and its checkpoints have none.
    weights = {name for name, _ in model.named_parameters() if ".swin.layernorm." not in name}
    if missing := sorted(weights.intersection(info["missing_keys"])):
        raise InputError(f"{source} lacks the weight {missing[0]}; name a trained object detector.")
    return model


class ObjectDetector:
    """A frozen Mask2Former or DETR model, by hub name or folder."""

    def __init__(self, name: str, device: str | None = None) -> None:
        self._device, others = choose_device(device), "another, such as facebook/detr-resnet-50"
        with (
            loading("object detector", name, others, "config.json") as source,
            quiet_transformers(),
        ):
            self._model = _load(source).to(self._device).eval()
            self._mean, self._std = pixel_statistics(source, self._device)
        self.labels: dict[int, str] = self._model.config.id2label
        self.kind: str = self._model.config.model_type

    def _pixels(self, image: Image.Image) -> Tensor:
        scale = min(SHORT_SIDE / min(image.size), LONG_SIDE / max(image.size))
        width, height = (max(round(side * scale), 1) for side in image.size)
        scaled = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        pixels = torch.tensor(scaled, device=self._device).permute(2, 0, 1) / 255
        return ((pixels - self._mean) / self._std)[None]

    def _boxes(self, image: Image.Image, threshold: float) -> Iterator[Instance]:
        output = self._model(pixel_values=self._pixels(image))
        scores, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
        centres, sizes = output.pred_boxes[0].cpu().split(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)
        boxes = (corners * torch.tensor(image.size * 2)).tolist()
        for label, score, box in zip(labels.tolist(), scores.tolist(), boxes, strict=True):
            if score > threshold:
                yield Instance(self.labels[label], score, tuple(box))

    def _masks(self, image: Image.Image, threshold: float) -> Iterator[Instance]:
        """As in MMDetection, a score is the class's probability times the mask's mean one."""
        height, width = (pixels := self._pixels(image)).shape[2:]
        pixels = F.pad(pixels, (0, -width % MASK_STRIDE, 0, -height % MASK_STRIDE))
        output = self._model(pixel_values=pixels)
        classes = output.class_queries_logits[0].softmax(-1)[:, :-1]
        for query, label in (classes > threshold).nonzero().tolist():
            logits = output.masks_queries_logits[:, query, None]
            logits = F.interpolate(logits, pixels.shape[2:], mode="bilinear")[..., :height, :width]
            logits = F.interpolate(logits, image.size[::-1], mode="bilinear")[0, 0].cpu()
            mask = (logits > 0).numpy()
            score = float(classes[query, label]) * float(logits[logits > 0].sigmoid().mean())
            if (box := Image.fromarray(mask).getbbox()) and score > threshold:
                yield Instance(self.labels[label], score, box, mask)

    @torch.no_grad()
    def __call__(self, image: Image.Image, threshold: float) -> list[Instance]:
        """The objects of an RGB image that score above `threshold`."""
        find = self._boxes if self.kind == "detr" else self._masks
        return list(find(image, threshold))
