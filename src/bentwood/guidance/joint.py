"""The objects' attention in joint attention, where a second call would double the cost.

Torch's fused kernels keep the log of each softmax's denominator, for their backward pass. With it,
a few tokens' probabilities follow from their logits alone.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend

from bentwood.detection.attention import Attention, additive

ALIGNMENT = 16  # of a mask's rows in memory, for the memory-efficient kernel
PROBED = 24  # the length of the sequence on which a kernel is checked

Kernel = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], tuple[Tensor, ...]]
aten = torch.ops.aten


def _flash(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, ...]:
    if q.is_cpu:
        return aten._scaled_dot_product_flash_attention_for_cpu(
            q, k, v, attn_mask=bias, scale=scale
        )
    return aten._scaled_dot_product_flash_attention(q, k, v, scale=scale)


def _efficient(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, ...]:
    if bias is not None:
        keys = k.shape[2]
        bias = F.pad(bias, (0, -keys % ALIGNMENT))[..., :keys].expand(*q.shape[:3], keys)
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, scale=scale)


def _cudnn(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float
) -> tuple[Tensor, ...]:
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, scale=scale)


KERNELS: dict[int, Kernel] = {
    SDPBackend.FLASH_ATTENTION.value: _flash,
    SDPBackend.EFFICIENT_ATTENTION.value: _efficient,
    SDPBackend.CUDNN_ATTENTION.value: _cudnn,
}


def _run(kernel: Kernel, attention: Attention) -> tuple[Tensor, Tensor]:
    query, bias = attention.query, attention.bias
    bias = None if bias is None else additive(bias, query.dtype)[(None,) * (4 - bias.ndim)]
    output, log_sums, *_ = kernel(query, attention.key, attention.value, bias, attention.scale)
    return output, log_sums.flatten(2)[..., : query.shape[2], None]


@cache
def _is_sound(
    kernel: Kernel, device: torch.device, dtype: torch.dtype, width: int, masked: bool
) -> bool:
    """These kernels are not public, and ROCm's take the logarithm to another base. So try each."""
    numbers = torch.randn(3, 2, 2, PROBED, width, generator=torch.Generator().manual_seed(0))
    query, key, value = numbers.to(device, dtype)
    bias = (torch.arange(PROBED, device=device) % 3 > 0).view(1, 1, 1, -1) if masked else None
    attention = Attention(query, key, value, bias, 0.1, lambda: value)
    logits = attention.logits(slice(None))
    try:
        output, log_sums = _run(kernel, attention)
        errors = output - logits.softmax(-1) @ value.float(), log_sums - logits.logsumexp(-1, True)
    except (RuntimeError, AttributeError):
        return False
    return all(error.abs().max() < 0.05 for error in errors)


def attend(attention: Attention) -> tuple[Tensor, Tensor | None]:
    """The stock output, and (rows, heads, queries, 1) log sums, if the stock kernel has them."""
    query, bias = attention.query, attention.bias
    if query.device.type in ("cpu", "cuda"):
        choice = torch._fused_sdp_choice(query, attention.key, attention.value, bias)
        kind = query.device, query.dtype, query.shape[-1], bias is not None
        if (kernel := KERNELS.get(choice)) and _is_sound(kernel, *kind):
            return _run(kernel, attention)
    return attention.output(), None


def probabilities(attention: Attention, log_sums: Tensor, rows: slice, tokens: Tensor) -> Tensor:
    """(rows, heads, pixels, tokens): the attention on some tokens of the text."""
    keys = attention.key[rows, :, attention.text].index_select(2, tokens)
    logits = attention.logits(rows, keys) - log_sums[rows, :, attention.pixels]
    if (bias := attention.bias_of(rows, attention.pixels, attention.text)) is not None:
        logits += additive(bias.index_select(3, tokens), logits.dtype)
    return logits.exp_()
