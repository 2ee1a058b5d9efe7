"""Two character LoRAs in one picture: as usual, in two fixed halves, and one on each object.

    python -m benchmarks.loras builtin [--scenes 100] [--methods usual halves objects]
    python -m benchmarks.loras hard --methods one

A picture is right if the judge finds the two characters and nothing else. With `one`, only the
first object has a LoRA, and the other is free of it unless it has the
character's shape. The methods take turns, batch by batch.
"""

import argparse
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.quality import BATCH, case_of, rate, save_sheet, scenes_of, verdicts
from bentwood import guide, load_pipeline
from bentwood.core.hooks import wrapped
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.sampling import generate
from bentwood.models.card import builtin_card
from recipes import hard_scenes, scenes
from recipes.characters import MODELS, file_of

JOINS = {"hard": ("and", "holding", "behind", "on", "beside")}


def scene(model: str, rng: np.random.Generator, seed: int, alone: bool):
    """A case, whose wanted things are the characters. If `alone`, the second is any other thing."""
    ada, bo = MODELS[model][1].values()
    colours, (nouns, things) = (
        rng.choice(list(scenes.COLOURS), 2, replace=False),
        map(list, zip(ada, bo, strict=True)),
    )
    if alone:
        others = hard_scenes.THINGS[5:] if model == "hard" else scenes.THINGS
        nouns[1] = things[1] = str(rng.choice([thing for thing in others if thing not in ada]))
    kinds, phrases = (
        [*zip(colours.tolist(), things, strict=True)],
        [*map(scenes.phrase, nouns, colours)],
    )
    join = rng.choice(JOINS.get(model, ("and", "next to")))
    swapped = join == "on" or (join not in ("holding", "behind") and rng.random() < 0.5)
    prompt = rng.choice(scenes.OPENINGS) + f" {join} ".join(phrases[:: -1 if swapped else 1])
    return replace(case_of(kinds, seed), prompt=str(prompt))


def with_loras(model: str):
    pipe = load_pipeline(MODELS[model][0])
    for name in MODELS[model][1]:
        file = file_of(model, name)
        pipe.load_lora_weights(file.parent, name, weight_name=file.name)
    return pipe


@contextmanager
def halves(pipe, characters, cases):
    """Regional Prompter's latent mode: a pass for each half, with its own prompt and LoRA."""
    family, options, texts = family_of(pipe), sampling(pipe), []
    layers = [m for m in family.denoiser.modules() if hasattr(m, "lora_A")]
    for side, character in enumerate(
        characters.values()
    ):  # the pipeline shows how it would give each prompt

        def note(_, args, kwargs):
            texts.append(family.arguments(args, kwargs))
            raise StopIteration

        try:
            with family.denoiser.register_forward_pre_hook(note, with_kwargs=True):
                colours = (case.wanted[side].text.split()[0] for case in cases)
                prompts = [scenes.phrase(character.noun, colour) for colour in colours]
                generate(pipe, prompts, range(len(cases)), **options)
        except StopIteration:
            pass

    def forward(original, *args, **kwargs):
        given, outputs = family.arguments(args, kwargs), []
        for name, own in zip(characters, texts, strict=True):
            for layer in layers:
                layer._active_adapter = [name]
            words = {k: own[k] for k in (family.text, "pooled_projections") if k in own}
            outputs.append(original(**given | words)[0])
        left, right = (output.chunk(2, -1)[side] for side, output in enumerate(outputs))
        return (torch.cat([left, right], -1),)

    with wrapped(family.denoiser, "forward", forward):
        yield


def sampling(pipe) -> dict:
    options = builtin_card().sampling
    if hasattr(pipe, "transformer"):
        options = options | {"max_sequence_length": pipe.tokenizer_3.model_max_length}
    return options


def method(model: str, name: str):
    """A pipeline, and what to enter for a batch of cases."""
    source, characters = MODELS[model]
    if name in ("objects", "one"):
        pipe = load_pipeline(source)
        loras = [(own.noun, file_of(model, key)) for key, own in characters.items()]
        guide(pipe, loras=(loras := dict(loras[: 1 if name == "one" else 2])))  # reads the files
        return pipe, lambda _: guide(pipe, loras=loras)
    pipe = with_loras(model)
    pipe.set_adapters(list(characters))
    blocks = {
        "usual": lambda _: nullcontext(),
        "usual+guided": lambda _: guide(pipe),
        "halves": partial(halves, pipe, characters),
    }
    return pipe, blocks[name]


def measure(model: str, names, count: int = 100, seed: int = 100):
    """Each method's verdicts and seconds; for `one`, also whether the other object is free."""
    judge, methods = scenes_of(MODELS[model][0])[1], {name: method(model, name) for name in names}
    todo, pictures, seconds = {}, {name: [] for name in names}, dict.fromkeys(names, 0.0)
    for name in names:
        rng = np.random.default_rng(seed)
        todo[name] = [scene(model, rng, 10_000 * seed + i, name == "one") for i in range(count)]
    for start in range(0, count, BATCH):
        for name, (pipe, block) in methods.items():
            cases = todo[name][start : start + BATCH]
            prompts, seeds = [case.prompt for case in cases], [case.seed for case in cases]
            started = time.process_time()
            with block(cases):
                pictures[name] += generate(pipe, prompts, seeds, **sampling(pipe)).images
            seconds[name] += time.process_time() - started
    right = {name: verdicts(todo[name], pictures[name], judge) for name in names}
    for name in names:
        save_sheet(Path(f"build/loras/{model}-{name}.png"), (pictures[name], right[name]))
    if "one" in names:
        shape, readings = MODELS[model][1]["ada"].thing, judge.read(pictures["one"])
        colours = (case.wanted[1].text.split()[0] for case in todo["one"])
        right["free"] = np.array(
            [(c, shape) not in r for c, r in zip(colours, readings, strict=True)]
        )
    return right, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=100, help="below 100 was used for tuning")
    parser.add_argument(
        "--methods", nargs="*", default=["usual", "usual+guided", "halves", "objects", "one"]
    )
    args = parser.parse_args()
    right, seconds = measure(args.model, args.methods, args.scenes, args.seed)
    for name, hits in right.items():
        print(f"{name}: {rate(hits)}", *[f"{seconds.get(name, 0):.1f} s"] * (name in seconds))


if __name__ == "__main__":
    main()
