"""The training loop that every recipe shares: Muon, bfloat16 and a resumable checkpoint."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bentwood.training.optimisers import warm_and_decay

WORK = Path("build/recipes")
WEIGHTS = Path("src/bentwood/models/weights")


def _rows(tensor: Tensor) -> Tensor:
    """A channels-last kernel, or a matrix, as a matrix; it shares a kernel's memory."""
    return tensor.movedim(1, -1).flatten(1)


def train(
    name: str,
    model: nn.Module,
    loss_at: Callable[[np.random.Generator], Tensor],
    *,
    steps: int,
    rate: float,
    bfloat16: bool = True,
) -> None:
    """Minimise `loss_at`. Each step's seed is its number, so a resumed run ends the same."""
    model.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    hidden = [p for p in model.parameters() if p.ndim > 1 and min(p.shape[:2]) > 20]
    others = [p for p in model.parameters() if all(p is not q for q in hidden)]
    matrices = [_rows(p.data) for p in hidden]
    optimisers = [
        torch.optim.Muon(matrices, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0, fused=False),
    ]
    WORK.mkdir(parents=True, exist_ok=True)
    checkpoint, first = WORK / f"{name}.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        first = saved["step"]
        model.load_state_dict(saved["model"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    started, losses = time.monotonic(), []
    for step in range(first + 1, steps + 1):
        torch.manual_seed(step)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = loss_at(np.random.default_rng([step, *name.encode()]))
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for matrix, parameter in zip(matrices, hidden, strict=True):
            matrix.grad = None if parameter.grad is None else _rows(parameter.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * warm_and_decay(step - 1, steps, 50)
            optimiser.step()
        losses.append(loss.item())
        if step % 200 == 0 or step == steps:
            states = [optimiser.state_dict() for optimiser in optimisers]
            partial = checkpoint.with_suffix(".partial")
            torch.save({"step": step, "model": model.state_dict(), "optimisers": states}, partial)
            partial.replace(checkpoint)
            seconds = time.monotonic() - started
            print(f"{name} {step}/{steps} loss {np.mean(losses):.4f} {seconds:.0f}s", flush=True)
            losses.clear()
    model.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
