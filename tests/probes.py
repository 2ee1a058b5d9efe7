"""Ways to watch guidance at work."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch

from bentwood.guidance.editor import Editor


@dataclass
class Edits:
    changes: list = field(default_factory=list)  # each (grid, change of probabilities)

    @property
    def tokens(self):
        """The positions whose probability was changed anywhere."""
        moved = (change.abs().amax((0, 1, 2)) > 0 for _, change in self.changes)
        return {position for mask in moved for position in mask.nonzero().flatten().tolist()}


def dense(change, like):
    """A change over all tokens."""
    whole = torch.zeros_like(like)
    whole[..., change.tokens] = change.amounts
    return whole


@contextmanager
def watch_edits():
    edits, original = Edits(), Editor.change

    def change(self, L0, Lu, grid, s):
        result = original(self, L0, Lu, grid, s)
        edits.changes.append((grid, dense(result, L0)))
        return result

    with mock.patch.object(Editor, "change", change):
        yield edits


@contextmanager
def count_transfers():
    """Count the calls that would wait for a GPU, inside attention layers too."""
    reads = "item tolist numpy cpu nonzero __bool__ __int__ __float__ __index__ __array__".split()
    counter = [0]

    def counting(original):
        def counted(*args, **kwargs):
            counter[0] += 1
            return original(*args, **kwargs)

        return counted

    targets = [(torch.Tensor, name) for name in reads] + [(torch, "equal"), (torch, "nonzero")]
    patches = [mock.patch.object(at, name, counting(getattr(at, name))) for at, name in targets]
    for patch in patches:
        patch.start()
    try:
        yield counter
    finally:
        for patch in patches:
            patch.stop()
