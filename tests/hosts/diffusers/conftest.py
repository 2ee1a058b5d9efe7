import pytest

from bentwood.bending.canvas import CanvasModule
from bentwood.hosts.diffusers.parts import PipelineDecoder
from bentwood.models import BUILTIN


@pytest.fixture(autouse=True)
def brief_calibration(monkeypatch):
    """A random pipeline is measured on two images, as a full-size one is, rather than on 16."""
    calibrate = CanvasModule.calibrate

    def brief(module, model, layer, seeds):
        is_random = isinstance(model, PipelineDecoder) and model.source != BUILTIN
        calibrate(module, model, layer, seeds[:2] if is_random else seeds)

    monkeypatch.setattr(CanvasModule, "calibrate", brief)
