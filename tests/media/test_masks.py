"""Masks, as paint programs and labelling tools save them."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from bentwood.media.masks import read_mask
from tests.fixtures.inputs import PHOTO
from tests.fixtures.probes import refused

SHAPE = np.zeros((32, 48), bool)
SHAPE[8:24, :16] = True


def painted(inside, outside):
    return Image.fromarray(np.where(SHAPE[..., None], inside, outside).astype("uint8").squeeze())


def paletted(*palette):
    image = painted([1], [0]).convert("P")
    image.putpalette(palette)
    return image


def cut_out(image):
    image = image.convert("RGBA")
    image.putalpha(painted([255], [0]))
    return image


WHOLE = {
    "0 and 1": painted([1], [0]),
    "palette": paletted(0, 0, 0, 128, 0, 0),
    "red": painted([255, 0, 0], [0, 0, 0]),
    "red, as a JPEG": painted([255, 0, 0], [0, 0, 0]),
    "a faint red brush": painted([255, 0, 0, 128], [0] * 4),
    "a black brush": painted([0, 0, 0, 255], [0] * 4),
    "a cut-out": cut_out(PHOTO),
    "a dark cut-out": cut_out(PHOTO.point(lambda level: 200 if level > 253 else level // 12)),
    "a cut-out of one hue": cut_out(ImageOps.colorize(PHOTO.convert("L"), "black", "red")),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_mask_acts_in_full(name, tmp_path):
    WHOLE[name].save(tmp_path / "mask", "JPEG" if "JPEG" in name else "PNG", subsampling=0)
    np.testing.assert_allclose(read_mask(tmp_path / "mask"), SHAPE, atol=0.02)


def test_black_stays_out_beside_a_transparent_margin():
    image = painted([255] * 4, [0, 0, 0, 255])
    image.paste((0, 0, 0, 0), (40, 0, 48, 32))
    np.testing.assert_allclose(read_mask(image), SHAPE, atol=1e-6)


def test_soft_masks_stay_soft():
    ramp = Image.linear_gradient("L")
    for image in (ramp, Image.merge("LA", [Image.new("L", ramp.size, 255), ramp])):
        np.testing.assert_allclose(read_mask(image), np.asarray(ramp) / 255, atol=0.01)


@pytest.mark.parametrize(
    "image",
    [
        painted([255, 0, 0], [255] * 3),
        painted([128, 0, 0], [0, 128, 0]),
        Image.fromarray(np.arange(12, dtype="uint8").reshape(3, 4) % 3),
        cut_out(PHOTO.convert("L")),
        PHOTO,
    ],
)
def test_an_unclear_mask_is_refused(image):
    with refused("unclear what"):
        read_mask(image)


@pytest.mark.parametrize("form", ["1", "P", "LA", "I;16", "clear", "turned", "CMYK"])
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, form):
    level = 0.5 if form == "I;16" else 1
    wanted = np.zeros((16, 24))
    wanted[:8, :8] = level
    grey, file, exif = (
        Image.fromarray((wanted * 255).astype("uint8")),
        tmp_path / "m.png",
        Image.Exif(),
    )
    if form == "I;16":
        picture = Image.fromarray((wanted * 65535).astype("uint16"))
    elif form == "clear":
        picture = Image.merge("LA", [Image.new("L", grey.size, 255), grey])
    elif form == "turned":
        picture, exif[0x0112] = grey.rotate(90, expand=True), 6
    else:
        picture = grey.convert(form)
    picture.save(file, "JPEG" if form == "CMYK" else "PNG", exif=exif)
    np.testing.assert_allclose(read_mask(file), wanted, atol=0.02)
