"""The paper's way to get maps for a photograph: noise it, and prompt with its labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bentwood.detection.attention import Attention, Grid
from bentwood.detection.maps import Maps, token_matrix
from bentwood.detection.trained import Reading
from bentwood.hosts.diffusers.calls import Call, watch_prompts
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.noise import noised
from bentwood.hosts.diffusers.sampling import batches, generate, with_defaults
from bentwood.hosts.diffusers.tap import tap
from bentwood.media.images import resized
from bentwood.training.detectors.captions import Caption, captions
from bentwood.training.detectors.coco import Coco, Scene
from bentwood.training.detectors.examples import Examples, example


class _SeenEnough(Exception):
    """Ends the denoiser's pass."""


class Probe:
    """Shows the denoiser noised images. The stock pipeline supplies all its other arguments."""

    def __init__(self, pipe: Any, readings: Sequence[Reading], size: Grid) -> None:
        self._family, self._readings, self._size = family_of(pipe), readings, size

    def read(
        self, scenes: Sequence[Scene], levels: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[int, int, Caption, list[Tensor]]]:
        """Read each scene at each of its (scenes, columns) noise levels.

        Yields the two indices, a caption, and each reading's (labels, layers, height, width) maps.
        """
        images = (resized(scene.image()[None], self._size) for scene in scenes)
        groups = batches(images, self._size)
        latents = torch.cat([self._family.encode(torch.cat(group)).cpu() for group in groups])
        labels = (rng.permutation([*scene.boxes]).tolist() for scene in scenes)
        tokenizer = self._family.tokenizer
        work = [(i, text) for i, names in enumerate(labels) for text in captions(tokenizer, names)]
        for column in range(levels.shape[1]):
            noise = torch.from_numpy(rng.standard_normal(latents.shape, dtype=np.float32))
            samples, timesteps = noised(
                self._family.pipe.scheduler, latents, noise, levels[:, column]
            )
            for group in batches(work, self._size):
                rows, texts = [i for i, _ in group], [caption for _, caption in group]
                maps = self._pass(samples[rows], timesteps[rows], texts)
                for row, (i, caption) in enumerate(group):
                    yield i, column, caption, [m[row, : len(caption.labels)] for m in maps]

    def _pass(self, samples: Tensor, timesteps: Tensor, texts: list[Caption]) -> list[Tensor]:
        family, pipe, calls = self._family, self._family.pipe, list[Call]()
        gathered: list[Maps] = []
        grid, length = (0, 0), 0

        def substitute(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
            nonlocal grid, length
            given = family.arguments(args, kwargs)
            given |= family.inputs(samples.to(pipe._execution_device), timesteps)
            grid, length = family.grid(given), calls[0].embeddings.shape[1]
            segments = list(calls[0].segments(family).values())
            words, nouns = (
                token_matrix([caption.positions(segments, last) for caption in texts], length)
                for last in (False, True)
            )
            coarse = family.layers.detector_grid(grid)
            gathered.extend(reading.maps(words, nouns, coarse) for reading in self._readings)
            return (), given

        def read(name: str, attention: Attention) -> Tensor:
            attention, layer_grid = family.layers.locate(name, attention, grid, length)
            for maps in gathered:
                maps.add(name, attention, slice(len(texts)), layer_grid)
            if name == family.layers.read[-1]:
                raise _SeenEnough
            return attention.output()

        modules = {name: family.modules[name] for name in family.read_by_trained()}
        # It ends in the first step, but some schedulers need several.
        size = {"height": self._size[0], "width": self._size[1]}
        short = {"num_inference_steps": 4, "guidance_scale": family.unguided_scale}
        options = with_defaults(pipe, size | short)
        with (
            family.eager(),
            watch_prompts(family, calls.append),
            family.denoiser.register_forward_pre_hook(substitute, with_kwargs=True),
            tap(modules, lambda name: partial(read, name)),
            suppress(_SeenEnough),
        ):
            generate(pipe, [caption.text for caption in texts], [0] * len(texts), **options)
        pipe.maybe_free_model_hooks()
        return [maps.result() for maps in gathered]


class CocoDataSet:
    """Each shard is the next images, at uniform noise levels."""

    images, steps = 32, 8

    def __init__(self, pipe: Any, reading: Reading, size: Grid, coco: Coco, seed: int) -> None:
        self._probe, self._coco, self._seed = Probe(pipe, [reading], size), coco, seed
        self.record: dict[str, Any] = {"coco": coco.digest, "images": len(coco)}
        self.stamp = coco.stamp

    def shard(self, index: int) -> list[Examples]:
        rng, first = np.random.default_rng([self._seed, index]), index * self.images
        scenes = [self._coco[(first + i) % len(self._coco)] for i in range(self.images)]
        levels = rng.integers(1000, size=(len(scenes), 1))
        return [
            example(layers, scenes[i].boxes[label], scenes[i].crowds[label])
            for i, _, caption, (maps,) in self._probe.read(scenes, levels, rng)
            for label, layers in zip(caption.labels, maps, strict=True)
        ]
