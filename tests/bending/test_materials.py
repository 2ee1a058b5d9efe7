"""Grains, and the module that paints with them."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from bentwood import (
    BentwoodError,
    bend_picture,
    guide,
    load_autoencoder,
    load_bend,
    load_generator,
    train_bend,
)
from bentwood.bending.cells import cell_means, cells_of, hashed
from bentwood.bending.grains import GRAINS, grains_of
from bentwood.bending.material import MaterialModule
from bentwood.bending.stage import Tile
from bentwood.media.images import to_images
from bentwood.media.samples import drawn_samples
from bentwood.training.bends.material import MaterialRecipe

CPU = torch.device("cpu")
GLASS = "builtin:photo-glass"
DRAWN = drawn_samples((96, 128))[:2] / 255
(PHOTO, _) = to_images(DRAWN)


@pytest.fixture(scope="module")
def model():
    return load_autoencoder("builtin", device="cpu")


def grey(image):
    return np.asarray(image.convert("L"), float)


def detail(values):
    return (values - ndimage.gaussian_filter(values, 2)).ravel()


def test_the_noise_is_white_and_endless():
    whole = hashed((200, 200), (-90, 10**6), 3, CPU)
    assert torch.equal(hashed((5, 7), (-10, 10**6 + 20), 3, CPU), whole[80:85, 20:27])
    assert (whole.mean().item(), whole.std().item()) == pytest.approx((0, 1), abs=0.02)
    for other in (whole.roll(1, 0), whole.roll(1, 1), hashed((200, 200), (-90, 10**6), 4, CPU)):
        assert abs((whole * other).mean()) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_no_cell_crosses_a_strong_edge(seed):
    rng = np.random.default_rng(seed)
    size, corner = rng.integers(40, 90, 2), tuple(rng.integers(-500, 500, 2).tolist())
    disc = torch.from_numpy(np.hypot(*(np.indices(size).T - size / 2).T) < 15)
    images = torch.stack([disc, ~disc]).float()[:, None].expand(-1, 3, -1, -1)
    labels, _ = cells_of(images, 11, corner)
    assert (cell_means(images, labels) - images).abs().mean() < 0.01
    assert 0.7 < labels.unique().numel() / (2 * size.prod() / 11**2) < 2
    noise = torch.from_numpy(rng.random(labels.shape, np.float32))
    expected = ndimage.mean(noise.numpy(), labels.numpy(), labels.numpy())
    assert cell_means(noise, labels).numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("along", [0, 1])
def test_threads_run_along_the_images_edges(along):
    stripes = (0.5 + 0.4 * (torch.arange(96) / 5).sin()).expand(1, 3, 96, 96)
    thread = grains_of(stripes.mT if along else stripes, (0, 0)).grains[0, GRAINS.index("thread")]
    assert thread.diff(dim=along).std() < 0.4 * thread.diff(dim=1 - along).std()


def test_an_untrained_module_changes_nothing(generator):
    recipe = MaterialRecipe()
    module = recipe.module(generator, recipe.layer(generator, None), 0)
    images = generator.pictures([0, 1])
    assert torch.allclose(module.placed(images, (0, 0), 128, 1), images, atol=1e-5)


def test_the_critic_picks_the_start():
    """This one wants blue."""
    module, blue = MaterialModule(3, 4, wanders=False), torch.tensor([0.3, 0.5, 0.7]).view(3, 1, 1)
    images = DRAWN[..., :32, :32].repeat(2, 1, 1, 1)
    with torch.no_grad():
        MaterialRecipe().start(module, lambda n: images[:n], lambda x: (x - blue).abs().mean())
        red, _, painted_blue = module.painted(images, images, grains_of(images, (0, 0))).unbind(1)
    assert (painted_blue - red).mean() > 0.3


@pytest.mark.parametrize("flat", [False, True])
@torch.no_grad()
def test_the_critic_picks_flat_tones_or_leaves_them(flat):
    """This one wants the greys of a ramp on black, grey and white; or between them."""

    def between(images):
        return (images.mean(1)[..., None] - torch.tensor([0, 0.5, 1])).abs().amin(3).mean()

    module, sign = MaterialModule(3, 4, wanders=False), 1 if flat else -1
    ramps = torch.linspace(0, 1, 24).expand(4, 3, 16, 24)
    MaterialRecipe().start(module, lambda n: ramps[:n], lambda x: sign * between(x))
    assert ("flat" in module.settings) == flat
    plain = MaterialModule(3, 4, wanders=False, flat=module.flat)
    share = between(plain.painted(ramps, ramps, grains_of(ramps, (0, 0)))) / between(ramps)
    assert share < 0.6 if flat else share == pytest.approx(1)


def test_the_materials_size_follows_the_photographs(model):
    small, large = (
        bend_picture(model, GLASS, PHOTO.resize((side, side * 3 // 4)), scale=4)
        for side in (320, 640)
    )
    assert np.abs(grey(large.reduce(2)) - grey(small)).mean() < 6


def test_the_scale_sets_the_size_of_the_panes(model):
    def lead(scale):
        bent = grey(bend_picture(model, GLASS, Image.new("RGB", (192, 192), "silver"), scale=scale))
        return np.diff(bent < 0.8 * ndimage.median_filter(bent, 9)).mean()  # lines crossed

    assert lead(1) / lead(2) == pytest.approx(2, rel=0.3)
    for bend, scale, message in [(GLASS, 9, "from 0.4 to 4"), ("builtin:moss", 2, "material")]:
        with pytest.raises(BentwoodError, match=message):
            load_bend(bend).scaled(scale)


@pytest.mark.parametrize("size", [(1, 1), (3, 700), (37, 5)])
def test_a_picture_of_any_shape_keeps_it(model, size):
    image = PHOTO.resize(size)
    for scale in (0.4, 4):
        bent = bend_picture(model, GLASS, image, scale=scale, resolution=128)
        assert bent.size == size
        assert bent != image


def test_an_error_tells_the_built_in_models_apart(model):
    with pytest.raises(BentwoodError, match="the built-in diffusion model; use that one"):
        bend_picture(model, "builtin:scene-glass", PHOTO)
    with pytest.raises(BentwoodError, match="built-in autoencoder and the built-in generator"):
        load_bend(GLASS) + load_bend("builtin:moss")


def test_a_scale_is_saved(tmp_path):
    load_bend(GLASS).scaled(2).save(file := tmp_path / "large.safetensors")
    assert load_bend(file).scaled(1.5).stages[0].scale == 3


def test_what_is_painted_over_leaves_no_ghost(model):
    """Detail too fine for the working size stays only where the bend does not cover it."""
    noise = np.random.default_rng(0).normal(128, 20, (192, 192)).astype(np.uint8)
    mask = np.repeat([[1.0, 0]], 96, 1).repeat(192, 0)
    image, mosaic = Image.fromarray(noise).convert("RGB"), load_bend("builtin:photo-mosaic")
    for bent in (
        bend_picture(model, mosaic, image, mask=mask, resolution=48),
        bend_picture(model, mosaic.adjusted(mask=mask), image, resolution=48),
    ):
        left = np.corrcoef(detail(grey(bent)[:, :80]), detail(noise[:, :80].astype(float)))[0, 1]
        assert left < 0.5
        assert np.array_equal(grey(bent)[:, 112:], noise[:, 112:])
    assert bend_picture(model, mosaic, image, 0, resolution=48) == image


@pytest.mark.parametrize("name", ["glass", "knit", "moss"])
def test_the_change_differs_from_seed_to_seed(name):
    generator = load_generator("builtin", device="cpu")
    unbent = generator.images(range(6))
    with load_bend(f"builtin:{name}").attach(generator):
        bent = generator.images(range(6))
    changes = [detail(grey(a) - grey(b)) for a, b in zip(bent, unbent, strict=True)]
    assert np.corrcoef(changes)[np.triu_indices(6, 1)].mean() < 0.2


@pytest.mark.slow
def test_a_text_on_an_autoencoder_trains_a_material_that_resumes(model, clip, tmp_path):
    def stop(now):
        raise KeyboardInterrupt

    options = {"critic": clip, "steps": 2, "sampling": {"height": 16, "width": 16}}
    whole = train_bend(model, "moss", **options)
    file = tmp_path / "moss.safetensors"
    train_bend(model, "moss", checkpoint=file, on_step=stop, **options)
    assert train_bend(model, "moss", checkpoint=file, **options).checksum == whole.checksum
    assert whole.stages[0].edit.kind == "material"
    assert train_bend(model, "moss", coordinates="xy", **options).stages[0].edit.kind == "tiled"
    with pytest.raises(BentwoodError, match="sort has no effect"):
        train_bend(model, "moss", preset="material", sort="width", **options)


@torch.no_grad()
def test_the_tiles_of_a_decoding_share_one_material(model):
    (stage,), image = load_bend(GLASS).stages_for(model), DRAWN[:1]
    part = stage(image[..., 24:], Tile(0, 24, (96, 128)))
    assert (part - stage(image)[..., 24:])[..., 56:].abs().mean() < 0.002


@pytest.mark.slow
def test_a_pipeline_of_real_size_trains_a_material(builtin, clip):
    sampling = {"height": 256, "width": 256, "num_inference_steps": 1}
    bend = train_bend(builtin, "moss", samples=["a cat"], sampling=sampling, critic=clip, steps=1)
    assert bend.stages[0].edit.kind == "material"
    with guide(builtin, bends={"cat": bend}, boxes={"cat": (0, 0, 0.5, 1)}) as guidance:
        builtin("a red cat", num_inference_steps=2)
    assert list(guidance.reports[0].bent) == ["red cat"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_half_precision_gives_the_same_material(model, dtype):
    (stage,), image = load_bend(GLASS).stages_for(model), (2 * DRAWN[:1] - 1).to(dtype)
    with torch.autocast("cpu", dtype):
        bent = stage(image)
    assert torch.allclose(bent.float(), stage(image.float()), atol=0.02)
