"""The correction in joint attention, where image and text attend to each other and themselves.

Only the image's attention to the text is edited, and no matrix of all pairs is built. The stock
kernel runs once, with one more channel of values, which adds up the attention that the objects'
tokens get. Their logits then tell how they share it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from bentwood.detection.attention import Attention, Grid
from bentwood.guidance.correction import TINY
from bentwood.guidance.editor import Editor

LEAST_REST = 8  # in rounding steps; when the other keys have less, their value cannot be told


def corrected(attention: Attention, rows: Tensor, editor: Editor, grid: Grid, s: float) -> Tensor:
    """The output of these rows."""
    count = attention.key.shape[2]
    tokens = editor.tokens + range(count)[attention.text].start
    marks = attention.key.new_zeros(count, 1).index_fill(0, tokens, 1)
    output, share = attention.widened(rows, marks)

    pixels = output[:, :, attention.pixels]
    keys, values = (x.index_select(2, tokens)[rows] for x in (attention.key, attention.value))
    share = share[:, :, attention.pixels].float()
    P = share * attention.logits(rows, keys).softmax(-1)
    # All other keys count as one token, whose value is what is left of the output.
    rest = 1 - share
    L0 = torch.cat([P, rest], -1).clamp(min=TINY).log()
    change = editor.change(L0, None, grid, s).amounts
    change = F.pad(change, (0, L0.shape[-1] - change.shape[-1]))
    growth = change[..., -1:] / rest.clamp(min=LEAST_REST * torch.finfo(values.dtype).eps)
    pixels.addcmul_(pixels, growth.to(pixels))
    pixels += (change[..., :-1] - growth * P).to(values) @ values
    return output
