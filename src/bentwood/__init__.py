"""Steer a frozen image generator from the inside.

with bentwood.guide(pipe) as guidance:
    images = pipe("a striped tiger and a spotted leopard").images
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bentwood.bending import HOSTS
from bentwood.core.errors import BentwoodError
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse

if TYPE_CHECKING:
    from bentwood.bending.bend import Bend, load_bend
    from bentwood.bending.layers import list_layers
    from bentwood.detection.files import load_detector
    from bentwood.detection.trained import Detector
    from bentwood.evaluation.evaluate import evaluate
    from bentwood.guidance.report import Report
    from bentwood.guidance.settings import Settings
    from bentwood.hosts.diffusers.autoencoder import load_autoencoder
    from bentwood.hosts.diffusers.guide import Guidance, guide
    from bentwood.hosts.diffusers.loading import load_pipeline
    from bentwood.models.critics import Critic
    from bentwood.models.generator import Generator
    from bentwood.models.generators import load_generator
    from bentwood.workflows.animate import animate
    from bentwood.workflows.folders import bend_folder
    from bentwood.workflows.hand_bends import hand_bend
    from bentwood.workflows.photographs import bend_picture
    from bentwood.workflows.train_bend import train_bend
    from bentwood.workflows.train_detector import train_detector
    from bentwood.workflows.videos import bend_video

HOSTS.append("bentwood.hosts.diffusers.bends:host_for")

# These need torch, which takes seconds to import.
_LAZY = {
    "Guidance": "hosts.diffusers.guide",
    "guide": "hosts.diffusers.guide",
    "Report": "guidance.report",
    "Settings": "guidance.settings",
    "load_pipeline": "hosts.diffusers.loading",
    "Bend": "bending.bend",
    "load_bend": "bending.bend",
    "list_layers": "bending.layers",
    "hand_bend": "workflows.hand_bends",
    "Critic": "models.critics",
    "Generator": "models.generator",
    "load_generator": "models.generators",
    "train_bend": "workflows.train_bend",
    "Detector": "detection.trained",
    "load_detector": "detection.files",
    "train_detector": "workflows.train_detector",
    "evaluate": "evaluation.evaluate",
    "animate": "workflows.animate",
    "bend_picture": "workflows.photographs",
    "bend_folder": "workflows.folders",
    "bend_video": "workflows.videos",
    "load_autoencoder": "hosts.diffusers.autoencoder",
}
__all__ = ["BentwoodError", "PromptObject", "parse", *_LAZY]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'bentwood' has no attribute {name!r}")
    return getattr(import_module(f"bentwood.{_LAZY[name]}"), name)
