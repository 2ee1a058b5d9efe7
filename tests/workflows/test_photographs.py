"""Bending users' pictures, as they are really saved."""

import numpy as np
import pytest
from PIL import Image, ImageCms
from pillow_heif import register_heif_opener

from bentwood import BentwoodError, bend_picture, load_bend
from bentwood.media.images import image_settings, open_image
from tests.fixtures.inputs import UPRIGHT


@pytest.fixture(scope="module")
def glass():
    return load_bend("builtin:scene-glass")


def distance(a, b):
    return np.abs(np.asarray(a.convert("RGB"), int) - np.asarray(b.convert("RGB"))).mean()


def turned(file, kind="JPEG"):
    register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"exif": exif.tobytes(), "quality": 98, "subsampling": "4:4:4"}
    UPRIGHT.transpose(Image.Transpose.ROTATE_90).save(file, kind, **options)


@pytest.mark.parametrize(
    ("save", "mode"),
    [
        (turned, "RGB"),
        (lambda file: turned(file, "HEIF"), "RGB"),
        (lambda file: UPRIGHT.convert("CMYK").save(file, "JPEG", quality=98), "RGB"),
        (lambda file: UPRIGHT.convert("RGBA").save(file, "PNG"), "RGB"),
        (lambda file: UPRIGHT.convert("L").save(file, "PNG"), "L"),
        (
            lambda file: Image.fromarray(np.asarray(UPRIGHT.convert("L"), np.uint16) * 257).save(
                file, "PNG"
            ),
            "L",
        ),
    ],
)
def test_saved_forms_give_the_clean_pictures_result(builtin, glass, tmp_path, save, mode):
    save(tmp_path / "photo")
    clean, result = (
        bend_picture(builtin, glass, source)
        for source in (UPRIGHT.convert(mode), tmp_path / "photo")
    )
    assert result.size == UPRIGHT.size
    assert distance(result, clean) < 0.3 * distance(UPRIGHT.convert(mode), clean)


@pytest.mark.parametrize("size", [(1, 1), (3, 50), (1301, 67)])
def test_any_size_stays_and_strength_0_is_the_picture(builtin, glass, size):
    picture = UPRIGHT.resize(size)
    assert bend_picture(builtin, glass, picture, 0).tobytes() == picture.tobytes()
    assert bend_picture(builtin, glass, picture).size == size


def test_the_command_keeps_alpha_and_profile_and_obeys_a_mask(cli, tmp_path):
    picture, mask = UPRIGHT.copy(), Image.new("L", (150, 106))
    picture.putalpha(Image.linear_gradient("L").resize(UPRIGHT.size))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture.save(tmp_path / "photo.png", icc_profile=profile)
    mask.paste(255, (0, 0, 60, 106))
    mask.save(tmp_path / "mask.png")
    command = "bend", "render", "builtin:scene-glass", "--photo", "photo.png", "--mask", "mask.png"
    (file,), _ = cli(*command)
    changed = np.asarray(result := Image.open(file)) != np.asarray(picture)
    assert changed[:, :30].any(-1).mean() > 0.9
    assert not changed[:, 32:].any()
    assert not changed[..., 3].any()
    assert result.info["icc_profile"] == profile
    assert image_settings(tmp_path / file)["photo"] == "photo.png"
    mask.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "mask.png")
    assert "mask of the image's shape" in cli(*command, code=1)[1]


def test_what_cannot_be_bent(builtin, glass, tmp_path):
    (tmp_path / "notes.jpg").write_text("no picture")
    for bend, source, message in [
        (glass, tmp_path / "notes.jpg", "Cannot read the image"),
        (glass, Image.new("1", (9000, 9000)), "over 64 million"),
        (load_bend("builtin:moss"), UPRIGHT, "Only a decoder's bend"),
    ]:
        with pytest.raises(BentwoodError, match=message):
            bend_picture(builtin, bend, source)


@pytest.mark.parametrize(("name", "dtype"), [("scan.pgm", "uint16"), ("depth.tif", "float32")])
def test_values_with_no_fixed_white_are_refused(name, dtype, tmp_path):
    Image.fromarray(np.full((8, 8), 300, dtype)).save(tmp_path / name)
    with pytest.raises(BentwoodError, match="no fixed white"):
        open_image(tmp_path / name)


def test_a_bend_may_be_named(builtin, glass):
    assert bend_picture(builtin, "builtin:scene-glass", UPRIGHT) == bend_picture(
        builtin, glass, UPRIGHT
    )
