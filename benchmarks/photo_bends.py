"""Bends of photographs, on 12 COCO photographs at 1024 px.

    python -m benchmarks.photo_bends                       # the bends that ship
    python -m benchmarks.photo_bends "carved wood" --autoencoder DIR
    python -m benchmarks.photo_bends "carved wood" --steps 1 --rate 1e-9    # the start alone

The judge is SigLIP 2, which trained none of them. Sheets and images go to build/bends.
"""

import argparse
import time

import torch
from PIL import Image, ImageOps

from benchmarks.bends import WORK
from bentwood import Critic, bend_picture, load_autoencoder, load_bend, train_bend
from bentwood.evaluation.metrics.frechet import Features
from bentwood.media.images import read_image
from bentwood.media.sheets import sheet
from bentwood.models import DEFAULT_FEATURES, PHOTO_BENDS
from recipes.labelled import SHARED

JUDGE, SIDE, COUNT = "google/siglip2-base-patch16-224", 1024, 12
SHIPPED = {
    (bend := load_bend(f"builtin:{name}")).stages[0].recipe["targets"][0]["text"]: bend
    for name in PHOTO_BENDS
}


def tensors(images: list[Image.Image]) -> list[torch.Tensor]:
    return [read_image(image, "white") for image in images]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*")
    parser.add_argument("--autoencoder", default="builtin")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--name", default="photographs", help="of the sheet")
    args = parser.parse_args()
    model, judge, dino = (
        load_autoencoder(args.autoencoder),
        Critic(JUDGE),
        Features(DEFAULT_FEATURES),
    )
    files = sorted(SHARED.glob("coco/val2017/*.jpg"))[-COUNT:]
    photographs = [
        ImageOps.contain(Image.open(file).convert("RGB"), (SIDE, SIDE)) for file in files
    ]
    originals = torch.nn.functional.normalize(torch.tensor(dino(tensors(photographs))))
    texts, rows = args.texts or list(SHIPPED), [photographs]
    (folder := WORK / args.name).mkdir(parents=True, exist_ok=True)
    for text in texts:
        started = time.process_time()
        options = {"steps": args.steps, "rate": args.rate}
        bend = train_bend(model, text, **options) if args.texts else SHIPPED[text]
        seconds = time.process_time() - started
        rows.append(images := [bend_picture(model, bend, image) for image in photographs])
        for file, image in zip(files, images, strict=True):
            image.save(folder / f"{text}, {file.stem}.png", compress_level=1)
        rivals = [*dict.fromkeys([text, *SHIPPED, *texts]), "a photograph"]
        seen = torch.cat([judge.pictures(image[None]) for image in tensors(images)])
        cosines = seen @ judge.texts(rivals).T
        nearest = (torch.tensor(dino(tensors(images))) @ originals.T).argmax(1)
        others = {rivals[i] for i in cosines.argmax(1) if i}
        print(
            f"{text}: score {cosines[:, 0].mean():.3f}, first of {len(rivals)} texts on "
            f"{(cosines.argmax(1) == 0).sum()} (else {others}), matched on "
            f"{(nearest == torch.arange(COUNT)).sum()}, trained in {seconds:.0f} s of CPU time",
            flush=True,
        )
        columns = [[ImageOps.fit(image, (288, 216)) for image in row] for row in rows]
        page = sheet(list(zip(*columns, strict=True)), ["unbent", *texts][: len(rows)])
        page.save(WORK / f"{args.name}.jpg", quality=88)


if __name__ == "__main__":
    main()
