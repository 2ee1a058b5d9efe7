"""The paper's way to get maps for a photograph: noise it, and prompt with its labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bentwood.attention.calls import Call, watch_prompts
from bentwood.attention.denoiser import check_hookable, denoiser_of
from bentwood.attention.families import Grid, grid_at
from bentwood.attention.maps import Maps, detector_grid, token_matrix
from bentwood.attention.noise import noised
from bentwood.attention.tap import Attention, Tap
from bentwood.core.pictures import resized
from bentwood.detection.captions import Caption, captions
from bentwood.detection.coco import Coco, Scene
from bentwood.detection.examples import Examples, example
from bentwood.detection.trained import Reading
from bentwood.models.calling import batches, sampling, silenced
from bentwood.models.latents import encode


class _SeenEnough(Exception):
    """Ends the denoiser's pass."""


class Probe:
    """Shows the denoiser noised pictures. The stock pipeline supplies all its other arguments."""

    def __init__(self, pipe: Any, readings: Sequence[Reading], size: Grid) -> None:
        self._pipe, self._denoiser = pipe, denoiser_of(pipe)
        self._readings, self._size = readings, size
        check_hookable(pipe)

    def look(
        self, scenes: Sequence[Scene], noise: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[int, int, Caption, list[Tensor]]]:
        """Look at each scene at each of its (scenes, looks) noise levels.

        Yields the two indices, a caption, and each reading's (labels, layers, height, width) maps.
        """
        pictures = (resized(scene.picture()[None], self._size) for scene in scenes)
        groups = batches(pictures, self._size)
        latents = torch.cat([encode(self._pipe, torch.cat(group)).cpu() for group in groups])
        work = [
            (i, caption)
            for i, scene in enumerate(scenes)
            for caption in captions(self._pipe.tokenizer, rng.permutation([*scene.boxes]).tolist())
        ]
        for look in range(noise.shape[1]):
            static = torch.from_numpy(rng.standard_normal(latents.shape, dtype=np.float32))
            samples, timesteps = noised(self._pipe.scheduler, latents, static, noise[:, look])
            for group in batches(work, self._size):
                rows, texts = [i for i, _ in group], [caption for _, caption in group]
                maps = self._pass(samples[rows], timesteps[rows], texts)
                for row, (i, caption) in enumerate(group):
                    yield i, look, caption, [m[row, : len(caption.labels)] for m in maps]

    def _pass(self, samples: Tensor, timesteps: Tensor, texts: list[Caption]) -> list[Tensor]:
        denoiser, calls = self._denoiser, list[Call]()
        gathered: list[Maps] = []
        grid = (0, 0)

        def substitute(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
            nonlocal grid
            device, length = self._pipe._execution_device, calls[0].embeddings.shape[1]
            given = denoiser.arguments(args, kwargs) | denoiser.inputs(
                samples.to(device), timesteps
            )
            grid, stretches = denoiser.grid(given), calls[0].stretches(self._pipe, denoiser.family)
            words, nouns = (
                token_matrix([caption.positions(stretches, last) for caption in texts], length)
                for last in (False, True)
            )
            seen = detector_grid(grid_at(grid, denoiser.read_level))
            gathered.extend(reading.maps(words, nouns, seen) for reading in self._readings)
            return (), given

        def read(name: str, attention: Attention) -> Tensor:
            pixels, text = denoiser.spans(grid, calls[0].embeddings.shape[1])
            attention = replace(attention, pixels=pixels, text=text)
            rows = torch.arange(len(texts), device=attention.query.device)
            for maps in gathered:
                maps.add(name, attention, rows, grid_at(grid, denoiser.layers[name].level))
            if name == denoiser.read[-1]:
                raise _SeenEnough
            return attention.output()

        modules = {name: denoiser.layers[name].module for name in denoiser.read_by_trained}
        # It ends in the first step, but some schedulers need several.
        options = {"height": self._size[0], "width": self._size[1], "num_inference_steps": 4}
        with (
            silenced(self._pipe),
            watch_prompts(self._pipe, calls.append),
            denoiser.module.register_forward_pre_hook(substitute, with_kwargs=True),
            Tap(modules, lambda name: partial(read, name)),
            suppress(_SeenEnough),
        ):
            self._pipe(
                [caption.text for caption in texts],
                generator=torch.Generator(),
                **sampling(self._pipe, options | {"guidance_scale": 1}),
            )
        self._pipe.maybe_free_model_hooks()
        return [maps.result() for maps in gathered]


class CocoLessons:
    """Each lesson is the data set's next images, at uniformly drawn noise levels."""

    pictures, steps = 32, 8

    def __init__(self, pipe: Any, reading: Reading, size: Grid, coco: Coco, seed: int) -> None:
        self._probe, self._coco, self._seed = Probe(pipe, [reading], size), coco, seed
        self.record: dict[str, Any] = {"coco": coco.digest, "images": len(coco)}
        self.stamp = coco.stamp

    def lesson(self, index: int) -> list[Examples]:
        rng, first = np.random.default_rng([self._seed, index]), index * self.pictures
        scenes = [self._coco[(first + i) % len(self._coco)] for i in range(self.pictures)]
        noise = rng.integers(1000, size=(len(scenes), 1))
        return [
            example(own, scenes[i].boxes[label], scenes[i].crowds[label])
            for i, _, caption, (maps,) in self._probe.look(scenes, noise, rng)
            for label, own in zip(caption.labels, maps, strict=True)
        ]
