"""The paper's two findings, rerun with its recipe on the built-in generator.

    python -m benchmarks.findings           # three arms, 100 steps each, and their sheet
    python -m benchmarks.findings --full    # the InfoNCE arm, for the paper's 1000 steps

The arms' bends are kept in build/bends, and a stopped run resumes.
"""

import argparse

from benchmarks.bend_measures import measure
from benchmarks.bends import GENERATORS, SEEDS, WORK, ranked_texts, save_sheet
from bentwood import Critic, load_bend, train_bend
from bentwood.models import DEFAULT_CRITIC

PROMPT = "Green landscape and blue sky"
STEPS = 100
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    make, subject = GENERATORS["butterflies"]
    generator, critic = make(), Critic(DEFAULT_CRITIC)
    arms, steps = (list(ARMS)[-1:], 1000) if full else (ARMS, STEPS)
    bends = {arm: train(generator, critic, arm, steps) for arm in arms}
    for arm, bend in bends.items():
        print(f"{arm}: {measure(generator, bend, critic, ranked_texts(PROMPT, subject), SEEDS)}")
    save_sheet("full" if full else "findings", generator, bends)


if __name__ == "__main__":
    main()
