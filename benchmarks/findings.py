"""The paper's two findings, rerun with its recipe on the built-in generator.

    python -m benchmarks.findings           # three arms, 100 steps each, and their sheet
    python -m benchmarks.findings --full    # the InfoNCE arm, for the paper's 1000 steps

The arms' bends are kept in build/bends, and a stopped run resumes.
"""

from pathlib import Path

from bentwood import load_bend, train_bend

PROMPT = "Green landscape and blue sky"
STEPS = 100
WORK = Path("build/bends")
ARMS = {
    "plain loss": {},
    "plain loss, coordinates": {"coordinates": "xy"},
    "InfoNCE, coordinates": {"coordinates": "xy", "loss": "infonce"},
}


def train(generator, critic, arm: str, steps: int = STEPS):
    """The paper's rate is constant, so a longer run passes through the shorter run's bend."""
    short = WORK / f"{arm}.safetensors"
    if steps == STEPS and short.exists():
        return load_bend(short)
    return train_bend(
        generator,
        PROMPT,
        preset="paper",
        critic=critic,
        steps=steps,
        checkpoint=WORK / f"{arm}, {steps} steps.safetensors",
        on_step=lambda now: now.bend.save(short) if now.done == STEPS else None,
        **ARMS[arm],
    )
