"""Steer a frozen image generator from the inside.

with bentwood.guide(pipe) as guidance:
    images = pipe("a striped tiger and a spotted leopard").images
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bentwood.core.errors import BentwoodError
from bentwood.prompts.objects import PromptObject
from bentwood.prompts.parser import parse

if TYPE_CHECKING:
    from bentwood.guidance.guide import Guidance, guide
    from bentwood.guidance.report import Report
    from bentwood.guidance.settings import Settings
    from bentwood.models.pipelines import load_pipeline

__all__ = [
    "BentwoodError",
    "Guidance",
    "PromptObject",
    "Report",
    "Settings",
    "guide",
    "load_pipeline",
    "parse",
]

# These need torch, which takes seconds to import.
_LAZY = {
    "Guidance": "guidance.guide",
    "guide": "guidance.guide",
    "Report": "guidance.report",
    "Settings": "guidance.settings",
    "load_pipeline": "models.pipelines",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'bentwood' has no attribute {name!r}")
    return getattr(import_module(f"bentwood.{_LAZY[name]}"), name)
