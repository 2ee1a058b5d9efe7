"""How much memory a piece of work takes for its tensors, on any device."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _storages(tree: Any) -> dict[int, UntypedStorage]:
    found = (leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))
    return {storage.data_ptr(): storage for storage in found}


class _Ledger(TorchDispatchMode):
    """The process's own size would not do: it stays at the peak of whatever ran before."""

    live = peak = 0

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, given = func(*args, **(kwargs or {})), _storages((args, kwargs))
        for address, storage in _storages(output).items():
            if address not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return output


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that the tensors which `work` makes hold at one time."""
    with _Ledger() as ledger:  # type: ignore[no-untyped-call]
        work()
    return float(ledger.peak / 2**20)
