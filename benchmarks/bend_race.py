"""The default recipe against 150 steps of the paper's, with one generator and one critic.

    python -m benchmarks.bend_race eyes

Each is measured every 10 steps, off the clock. The default's time is that of its first
measurement that has at least the paper's last score and at most its last sameness.
"""

import argparse
import time

from benchmarks.bend_measures import measure
from benchmarks.bends import GENERATORS, SEEDS, ranked_texts, save_sheet
from bentwood import Critic, train_bend
from bentwood.models import DEFAULT_CRITIC

STEPS = 150


def timed(generator, critic, texts, preset: str):
    """The bend, and (seconds, measures) along the way."""
    marks, started = [], time.perf_counter()

    def on_step(now) -> None:
        nonlocal started
        if now.done % 10 == 0:
            seconds = time.perf_counter() - started
            marks.append((seconds, measure(generator, now.bend, critic, texts, SEEDS)))
            print(f"{preset}, step {now.done}, {seconds:.0f} s: {marks[-1][1]}", flush=True)
            started = time.perf_counter() - seconds

    options = {"preset": preset, "critic": critic, "steps": STEPS, "on_step": on_step}
    return train_bend(generator, texts[0], **options), marks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", choices=GENERATORS)
    parser.add_argument("--prompt", default="stained glass")
    args = parser.parse_args()
    make, subject = GENERATORS[args.generator]
    generator, critic, texts = make(), Critic(DEFAULT_CRITIC), ranked_texts(args.prompt, subject)
    default, ours = timed(generator, critic, texts, "default")
    paper, (*_, (limit, goal)) = timed(generator, critic, texts, "paper")
    save_sheet(f"race-{args.generator}", generator, {"paper": paper, "default": default}, rows=2)
    reached = [s for s, m in ours if m.score >= goal.score and m.sameness <= goal.sameness]
    print(f"{limit / reached[0]:.1f}x sooner" if reached else "The default did not get there.")


if __name__ == "__main__":
    main()
