"""What guidance gains and costs on a user's own model, as text for a bug report."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bentwood.core.files import atomic
from bentwood.evaluation.cases import Case, cases_for
from bentwood.evaluation.evaluate import evaluate
from bentwood.evaluation.folder import SUMMARY, Folder
from bentwood.evaluation.metrics.rates import gain
from bentwood.evaluation.report.figures import Row
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import card_of
from bentwood.hosts.diffusers.sampling import with_defaults

LIBRARIES = ("bentwood", "torch", "diffusers", "transformers")


def mixed_cases(pipe: Any) -> list[Case]:
    """Look-alikes and coloured objects by turns, so that a run cut short has had both."""
    alike = cases_for("mro", card_of(pipe))
    coloured = cases_for("cc", card_of(pipe), seed=len(alike), limit=len(alike))
    return [case for pair in zip(alike, coloured, strict=True) for case in pair]


def _hardware(device: torch.device) -> str:
    if device.type != "cuda":
        return f"{device.type} ({platform.machine()})"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GB)"


def _setup(pipe: Any, settings: dict[str, Any]) -> list[str]:
    """Nothing here names a folder, a user or a host."""
    modules = [part for part in pipe.components.values() if isinstance(part, nn.Module)]
    size = sum(weight.nbytes for module in modules for weight in module.parameters())
    options = settings["sampling"] | {"batch": settings["batch"]}
    judge = "the built-in judge" if settings["check"] == "judge" else Path(settings["critic"]).name
    versions = {name: version(name) for name in LIBRARIES}
    versions["torch"] = torch.__version__  # PyPI's metadata lacks the build, such as +cu132
    return [
        f"- Model: {settings['model']} ({type(pipe).__name__}, {type(pipe.scheduler).__name__}, "
        f"{family_of(pipe).denoiser.dtype}, {size / 2**20:,.0f} MB of weights)"
        + ", with a trained detector"
        * bool(settings["detector"]),
        f"- Settings: {', '.join(f'{key}={value}' for key, value in options.items())}",
        f"- Prompts: {settings['count']} of mro and cc, checked by {judge}",
        f"- Machine: {_hardware(pipe._execution_device)}, {platform.system()}, "
        f"Python {platform.python_version()}",
        f"- Versions: {', '.join(map(' '.join, versions.items()))}",
    ]


def _figures(plain: Row, guided: Row) -> list[str]:
    net = gain(guided.fixed, guided.spoiled, guided.right.count if guided.right else 0)
    table = [
        ("", "plain", "guided"),
        ("---", "---", "---"),
        ("Right", plain.right or "none", guided.right or "none"),
        ("Gain, as a share of all images", "", net or "none"),
        ("Fixed, of plain's wrong", "", guided.fixed_rate or "none was wrong"),
        ("Spoiled, of plain's right", "", guided.spoiled_rate or "none was right"),
        ("Seconds an image", *(f"{row.seconds:.2f}" for row in (plain, guided))),
        ("Peak MB beyond the weights", *(f"{row.megabytes:,.0f}" for row in (plain, guided))),
        ("Blacked out by the safety checker", plain.blacked, guided.blacked),
    ]
    return [f"| {' | '.join(map(str, row))} |" for row in table]


def measure(pipe: Any, out: str | Path, *, minutes: float = 10, **options: Any) -> Path | None:
    """`measure(pipe, "out")` compares guidance with plain for ten minutes, and sums it up.

    Returns the summary's file. The same call again adds as many minutes of images.

    Args:
        pipe: a stock pipeline.
        out: a folder of its own, which becomes an evaluation's.
        minutes: no batch begins later than this.
        options: those of `evaluate`. The steps are those of `bentwood generate`.
    """
    options = with_defaults(pipe, options) | {"methods": ["guided"], "source": "mro and cc"}
    if not (outcome := evaluate(pipe, mixed_cases(pipe), out, minutes=minutes, **options)):
        return None
    folder = Folder.open(out)
    figures = [*_figures(*outcome.rows), "", "Ranges are 95% intervals."]
    lines = [outcome.verdict, "", *figures, "", *_setup(pipe, folder.settings), ""]
    with atomic(file := folder.path / SUMMARY) as scratch:
        scratch.write_text("\n".join(lines), "utf-8")
    return file
