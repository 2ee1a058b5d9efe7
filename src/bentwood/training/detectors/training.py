"""The detector's training steps. Each has a seed of its own, so a resumed run ends the same."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bentwood.core.devices import has_fast_bf16, seeded
from bentwood.core.files import load_weights, save_weights, under
from bentwood.detection.network import Network
from bentwood.training.detectors.examples import Examples
from bentwood.training.detectors.recipe import Recipe
from bentwood.training.optimisers import load_state, state_of

CPU = torch.device("cpu")


class Training:
    """The network is small enough to train on the CPU, wherever the denoiser ran."""

    def __init__(self, layers: int, recipe: Recipe, seed: int) -> None:
        self._recipe, self._seed, self.done = recipe, seed, 0
        with seeded(seed, CPU):
            self.network = Network(layers, recipe.kind, recipe.width, recipe.anchors)
        self._optimiser = torch.optim.AdamW(self.network.parameters(), recipe.rate, fused=True)

    def save(self, path: Path) -> None:
        tensors = {f"network.{key}": t for key, t in self.network.state_dict().items()}
        tensors |= {f"optimiser.{key}": t for key, t in state_of([self._optimiser]).items()}
        save_weights(path, "checkpoint", 1, tensors, {"done": str(self.done)})

    def resume(self, path: Path) -> None:
        tensors, metadata = load_weights(path, "checkpoint", 1)
        self.network.load_state_dict(under("network.", tensors))
        load_state([self._optimiser], under("optimiser.", tensors))
        self.done = int(metadata["done"])

    def _forward(self, maps: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, has_fast_bf16(CPU)):
            return self.network(maps.float(), dropout)

    def run(self, batch_at: Callable[[int], Examples]) -> Iterator[float]:
        """Take the remaining steps, and yield each one's loss."""
        recipe = self._recipe
        while self.done < recipe.steps:
            seed = int(np.random.default_rng([self._seed, self.done]).integers(2**63))
            with seeded(seed, CPU), torch.enable_grad():
                loss = recipe.loss(self._forward, batch_at(self.done))
                self._optimiser.zero_grad()
                loss.backward()
            self._optimiser.param_groups[0]["lr"] = recipe.lr(self.done)
            self._optimiser.step()
            self.done += 1
            yield loss.item()
        self.network.eval()
