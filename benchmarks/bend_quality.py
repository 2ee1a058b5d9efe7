"""The default recipe on three prompts, measured on 16 unseen seeds. The sheet is in build/bends.

python -m benchmarks.bend_quality butterflies
"""

import argparse
import time

from benchmarks.bend_measures import measure
from benchmarks.bends import GENERATORS, MATERIALS, SEEDS, WORK, ranked_texts, save_sheet
from bentwood import Critic, train_bend
from bentwood.models import DEFAULT_CRITIC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generator", choices=GENERATORS)
    parser.add_argument("prompts", nargs="*", default=MATERIALS[:3])
    parser.add_argument("--name", help="of the sheet")
    args = parser.parse_args()
    make, subject = GENERATORS[args.generator]
    generator, critic, bends = make(), Critic(DEFAULT_CRITIC), {}
    for prompt in args.prompts:
        started = time.perf_counter()
        bends[prompt] = train_bend(generator, prompt, critic=critic)
        seconds = time.perf_counter() - started
        bends[prompt].save(WORK / f"{args.generator}, {prompt}.safetensors")
        measures = measure(generator, bends[prompt], critic, ranked_texts(prompt, subject), SEEDS)
        print(f"{prompt}: {measures}, {seconds:.0f} s", flush=True)
    save_sheet(args.name or args.generator, generator, bends)


if __name__ == "__main__":
    main()
