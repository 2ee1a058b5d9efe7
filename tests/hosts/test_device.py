"""The pretend device, and what guidance and bends transfer. The contract runs on it too."""

from collections import defaultdict
from functools import partial
from itertools import pairwise, product
from unittest import mock

import numpy as np
import pytest
import torch

from bentwood import Settings, guide, hand_bend, load_bend, train_bend
from bentwood.guidance.session import Session
from tests.fixtures import small
from tests.fixtures.masked_bends import a_bend
from tests.fixtures.plain_host import PlainHost
from tests.fixtures.pretend_device import DEVICE, DeviceError, PretendDevice
from tests.fixtures.probes import refused
from tests.fixtures.tiny_transformers import BOXES, FAMILIES, run_small

HOSTS = FAMILIES | {"plain-torch": PlainHost}


@pytest.fixture
def device():
    with PretendDevice() as pretend:
        yield pretend


@pytest.fixture(params=HOSTS)
def stock(request):
    return HOSTS[request.param]()


@pytest.fixture
def pipe(stock, device):
    return stock.to(DEVICE)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.arange(3)]),
        lambda x: torch.nn.Linear(3, 3)(x),
        lambda x: x.view(1, 3).exp() @ torch.from_numpy(np.ones(3, np.float32)),
        lambda x: torch.ones(3)[x > 0],
        lambda x: x.__setitem__(torch.arange(3), torch.ones(3)),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: x.double(),
        lambda x: torch.from_numpy(np.ones(3)).to(x.device),
        lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_device_refuses_what_a_gpu_refuses(device, fault):
    with pytest.raises(DeviceError):
        fault(torch.ones(3, device=DEVICE))


@pytest.mark.parametrize(
    ("work", "reads", "uploads"),
    [
        (lambda x: (x * torch.tensor(2.0) + x.new_ones(3)).to(x.device, torch.float16), 0, 0),
        (lambda x: x.sum().item(), 1, 0),
        (lambda x: 1 if x.any() else 0, 1, 0),
        (lambda x: x[x > 0], 1, 0),
        (lambda x: torch.where(x > 0), 1, 0),
        (lambda x: x.cpu().numpy(), 1, 0),
        (lambda x: x.to(torch.ones(3)) + torch.ones(3), 1, 0),
        (lambda x: x + torch.ones(3).to(x), 0, 1),
        (lambda x: x + torch.tensor([1, 2, 3], device=x.device), 0, 1),
        (lambda x: x[torch.arange(2)], 0, 1),
        (lambda x: torch.nn.Linear(3, 3).to(x.device)(x), 0, 2),
    ],
)
def test_the_device_counts_transfers(device, work, reads, uploads):
    work(torch.ones(3, device=DEVICE))
    assert (len(device.reads), len(device.uploads)) == (reads, uploads)
    assert all(line.startswith(__name__) for line in device.reads + device.uploads)


def guided(pipe, **options):
    return getattr(pipe, "guide", partial(guide, pipe))(**options)


@pytest.mark.slow
def test_only_passes_that_detect_read_from_the_device(pipe, device):
    """But for the first, which sets the run up."""
    passes, begin = [], Session.begin_pass

    def begin_pass(session, step, *args):
        passes.append((step.noise, len(device.reads)))
        return begin(session, step, *args)

    sprint = "Sprint" in type(pipe).__name__  # it takes no denoiser's bend
    bends = {} if sprint else {"dog": a_bend(pipe, "denoiser")}
    with (
        mock.patch.object(Session, "begin_pass", begin_pass),
        mock.patch("bentwood.guidance.object_bends.shows", return_value=True),
        guided(pipe, preset=Settings(reuse=1000), bends=bends) as guidance,
    ):
        run_small(pipe, num_inference_steps=8)
    (report,) = guidance.reports
    assert report.guided
    assert len(report.bent) == len(bends)
    detecting = {seen.noise for seen in report.history}
    reads = defaultdict(list)
    for (noise, start), (_, end) in pairwise([*passes, (0, None)]):
        reads[noise] += [line for line in device.reads[start:end] if "bentwood" in line]
    assert all(reads[noise] for noise in detecting)
    others = [reads[noise] for noise in list(reads)[1:] if noise not in detecting]
    assert len(others) >= 3
    assert not any(others), others


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "part"),
    [p for p in product(FAMILIES, ["decoder", "denoiser"]) if p != ("sana-sprint", "denoiser")],
)
def test_a_bend_from_the_device_acts_as_on_the_cpu(family, part, tmp_path):
    def images():
        bend, options = load_bend(file), {"num_inference_steps": 2, "output_type": "pt"}
        with bend.attach(stock), guided(stock, boxes=BOXES, bends={"dog": bend}):
            return run_small(stock, **options).cpu()

    stock, file = FAMILIES[family](), tmp_path / "bend.safetensors"
    with mock.patch("bentwood.guidance.object_bends.shows", return_value=True):
        with PretendDevice():
            a_bend(stock.to(DEVICE), part).save(file)
            there = images()
            stock.to("cpu")
        torch.testing.assert_close(there, images(), atol=1e-3, rtol=0)


def test_a_generator_trains_on_the_device_with_a_critic(generator, clip, device):
    generator.module.to(DEVICE)
    bend = train_bend(generator, "a red cat", critic=clip, steps=2, batch=2, hidden=4)
    chain = bend + hand_bend(generator, "rotate", 30)
    with chain.attach(generator):
        bent = generator.pictures([0])
    assert bent.device == DEVICE
    assert not torch.equal(bent, generator.pictures([0]))


def test_a_fault_in_guidance_shows(device, monkeypatch):
    host = PlainHost().to(DEVICE)
    with host.guide(boxes=BOXES):
        run_small(host)
        monkeypatch.setattr(Session, "attend", lambda _, __, a: a.output() * torch.ones(1))
        with pytest.raises(DeviceError, match="two devices"):
            run_small(host)


def test_a_gradient_that_a_mac_lacks_is_named(generator, monkeypatch):
    words = "The operator 'aten::grid_sampler_2d_backward' is not currently implemented for the MPS"
    monkeypatch.setattr("torch.autograd.grad", mock.Mock(side_effect=NotImplementedError(words)))
    with refused("cannot run grid_sampler_2d_backward.*torch 2.13"):
        train_bend(generator, small.redness, steps=1, hidden=4)
