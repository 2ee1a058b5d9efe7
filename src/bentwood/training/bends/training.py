"""A training run, as a sequence of states. Any of them can be saved and resumed."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bentwood.bending.bend import Bend
from bentwood.bending.edit import Edit
from bentwood.bending.files import read_bend, write_bend
from bentwood.bending.layers import Layer
from bentwood.bending.modules import check_sortable
from bentwood.bending.stage import Stage
from bentwood.core.devices import seeded
from bentwood.core.errors import BentwoodError, InputError, UnsupportedError
from bentwood.core.files import under
from bentwood.models.critics import Critic
from bentwood.models.image_model import ImageModel, check_seed
from bentwood.models.origin import Origin
from bentwood.training.bends.objectives import Objective, Target, same_signature
from bentwood.training.bends.recipe import Recipe
from bentwood.training.bends.step import Step
from bentwood.training.optimisers import load_state, state_of

MOST_WEIGHTS = 10**8


class DivergedError(BentwoodError):
    """The loss or its gradient stopped being a number. `bend` is the last good one."""

    bend: Bend


@dataclass(frozen=True)
class Progress:
    """The bend after `done` of `steps` steps, and all else that the next step needs."""

    bend: Bend
    done: int
    steps: int
    loss: float
    state: dict[str, Tensor]

    def save(self, path: Path) -> None:
        state = self.state if self.done < self.steps else None
        write_bend(path, self.bend.origin, self.bend.stages, state)


def _check_size(layer: Layer, recipe: Recipe) -> None:
    check_sortable(layer.shape, recipe.sort)
    if 18 * (channels := layer.shape[0]) * (recipe.hidden or channels) > MOST_WEIGHTS:
        raise InputError(
            f"A module on {channels} channels would have over {MOST_WEIGHTS:,} weights; "
            "name a narrower layer, or lower hidden."
        )


@contextmanager
def _missing_kernel_errors() -> Iterator[None]:
    """MPS lacks some operators, such as `grid_sample`'s gradient before torch 2.13."""
    try:
        yield
    except NotImplementedError as error:
        if not (found := re.search(r"'aten::(\S+)' is not currently .* MPS", str(error))):
            raise
        raise UnsupportedError(
            f"torch {torch.__version__} cannot run {found[1]} on MPS; "
            "install torch 2.13 or later, or use --device cpu."
        ) from error


class Training:
    """`progress` is always the last good state, whatever stops `run`."""

    def __init__(
        self,
        model: ImageModel,
        targets: Sequence[Target],
        recipe: Recipe,
        layer: str | None,
        seed: int,
    ) -> None:
        check_seed(seed)
        self.model, self.targets, self.seed = model, targets, seed
        self.recipe = recipe = recipe.suited_to(model)
        self.layer, self.origin = recipe.layer(model, layer), Origin.of(model)
        _check_size(self.layer, recipe)
        self.record = {"targets": [t.record for t in targets], "seed": seed, **asdict(recipe)}
        self.record |= model.settings
        with seeded(seed, torch.device("cpu")):
            module = recipe.module(model, self.layer, self._seed(0))
        self.progress = self._progress(module, 0, math.nan, {})

    def _seed(self, step: int) -> int:
        """Far from the small seeds that people generate with, so those stay unseen."""
        return int(np.random.default_rng([self.seed, step]).integers(2**20, 2**32 - 2**20))

    def _progress(self, module: Edit, done: int, loss: float, state: dict[str, Tensor]) -> Progress:
        record = self.record | {"done": done}
        stage = Stage(self.layer, deepcopy(module).eval(), record, noise=self.model.noise)
        return Progress(Bend(self.origin, (stage,)), done, self.recipe.steps, loss, state)

    def _step(self, module: Edit, critic: Critic | None, recent: Tensor) -> Step:
        stage, objective = Stage(self.layer, module), Objective(self.targets, critic)
        return Step(self.model, stage, objective, critic, self.recipe, recent)

    @_missing_kernel_errors()
    def _take(self, step: Step, done: int) -> float:
        seed = self._seed(done + 1)
        with self.model.frozen(), torch.enable_grad(), seeded(seed, self.model.device):
            return step(seed, done / self.recipe.steps)

    def _module(self) -> Edit:
        return deepcopy(self.progress.bend.stages[0].edit).to(self.model.device).train()

    def _same_functions(self, stored: list[float], critic: Critic | None) -> bool:
        """A name does not tell two lambdas or closures apart, so the first step runs again."""

        def signature() -> list[float]:
            self._take(step := self._step(self._module(), critic, Tensor()), 0)
            return step.objective.signature

        if same_signature(stored, first := signature()):
            return True
        named = all(target.record.get("function") != "<lambda>" for target in self.targets)
        return named and not same_signature(first, signature())  # its randomness is its own

    def resume(self, path: Path, load_critic: Callable[[], Critic | None]) -> None:
        """Go on from a file that the same training wrote."""
        origin, stages, state = read_bend(path)
        bend, stage = Bend(origin, stages), stages[0]
        record = {"adapters": None} | self.record
        changed = [name for name, value in record.items() if stage.recipe.get(name) != value]
        changed += ["layer"] * (stage.layer != self.layer)
        changed += ["generator"] * (not self.origin.fits(bend.origin))
        if not changed and (signature := stage.recipe.get("signature")):
            changed += ["the loss function"] * (not self._same_functions(signature, load_critic()))
            self.record["signature"] = signature
        done = stage.recipe.get("done", 0)
        if changed or len(bend.stages) > 1 or not (state or done in (0, self.recipe.steps)):
            raise InputError(
                f"{path} holds another bend (it differs in {', '.join(changed[:3]) or 'its state'}"
                "); choose another name, or delete it."
            )
        self.progress = replace(self.progress, bend=bend, done=done, state=state)

    def run(self, critic: Critic | None) -> Iterator[Progress]:
        start, module = self.progress, self._module()
        optimisers = self.recipe.optimisers(module)
        load_state(optimisers, under("optimiser.", start.state))
        step = self._step(module, critic, start.state.get("recent", Tensor()))
        before = start
        for done in range(start.done, self.recipe.steps):
            loss = self._take(step, done)
            if done == 0 and step.objective.signature:
                self.record["signature"] = step.objective.signature
            gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
            if not math.isfinite(loss + torch.nn.utils.get_total_norm(gradients).item()):
                self.progress = before  # the last weights that gave a finite loss
                error = DivergedError(
                    f"The loss or its gradient went NaN at step {done + 1}; the bend of step "
                    f"{before.done} is kept. Lower the rate, or check your loss and generator."
                )
                error.bend = before.bend
                raise error
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = self.recipe.lr(done)
                optimiser.step()
            module.zero_grad()
            state = {f"optimiser.{key}": value for key, value in state_of(optimisers).items()}
            before = self.progress
            self.progress = self._progress(module, done + 1, loss, state | {"recent": step.recent})
            yield self.progress
