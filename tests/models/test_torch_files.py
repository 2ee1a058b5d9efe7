"""Files that `torch.save` wrote, in its zip format and in the one before version 1.6."""

import os
import pickle

import pytest
import torch
from torch import nn

from bentwood import BentwoodError, load_autoencoder, load_generator, load_pipeline
from bentwood.models.lightweight_gan import LightweightGAN
from bentwood.models.torch_files import STORAGES, read_torch
from tests.fixtures.stylegan import Call

FORMATS = pytest.mark.parametrize("zipped", [False, True])


def saved(content, folder, zipped=False):
    torch.save(content, file := folder / "model.pt", _use_new_zipfile_serialization=zipped)
    return file


@FORMATS
def test_tensors_come_back_as_they_were(tmp_path, zipped):
    whole = torch.arange(12.0).view(3, 4)
    content = {
        "types": [whole.to(dtype) for dtype in STORAGES.values()],
        "views": (whole, whole.T, whole[1:, ::2], whole[1, 1], whole[:0], torch.ones(0)),
        "state_dict": nn.BatchNorm2d(2).state_dict(keep_vars=True),
        "step": 3,
    }
    found = read_torch(saved(content, tmp_path, zipped), mmap=True)
    torch.testing.assert_close(found, content, rtol=0, atol=0)


def test_an_old_checkpoint_loads(tmp_path):
    state = LightweightGAN(8, [8, 4]).state_dict()
    found = load_generator(saved(state, tmp_path), device="cpu").module.state_dict()
    torch.testing.assert_close(found, state)


@FORMATS
@pytest.mark.parametrize("load", [load_generator, load_autoencoder, load_pipeline])
def test_code_is_named_and_not_run(tmp_path, zipped, load):
    file = saved({"state_dict": Call(os.mkdir, str(tmp_path / "marker"))}, tmp_path, zipped)
    with pytest.raises(BentwoodError, match=r"names '\w+\.mkdir', which is never run"):
        load(file, device="cpu")
    assert not (tmp_path / "marker").exists()


def test_a_damaged_old_file_is_refused(tmp_path):
    whole = (file := saved(torch.ones(1000), tmp_path)).read_bytes()
    for content, message in [
        (whole[:-1], "cut short"),
        (whole[:1000], "cut short"),
        (pickle.dumps([1]), "torch did not write"),
        (b"<html>Quota exceeded</html>", "Cannot load"),
    ]:
        file.write_bytes(content)
        with pytest.raises(BentwoodError, match=message):
            load_generator(file, device="cpu")
