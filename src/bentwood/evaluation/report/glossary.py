"""What each method and column is, for a reader who has only the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bentwood.evaluation.metrics.rates import Estimate
from bentwood.evaluation.metrics.rules import THRESHOLD
from bentwood.evaluation.report.figures import Row

METHODS = {
    "plain": "The model as it comes. Every other method is compared with it.",
    "guided": "bentwood's default guidance: it finds each object while the image forms, and keeps "
    "the other objects' words out of its region.",
    "paper": "Detector Guidance with its published settings (arXiv 2306.02236).",
    "no-boundary": "guided without Boundary Correction, which trims each box to its object.",
    "no-enhance": "guided without Target Enhancement, which strengthens an object's own words in "
    "its region.",
    "no-smooth": "guided without Smooth Involvement, which fades the correction in.",
    "attend-and-excite": "Attend-and-Excite, as diffusers has it: it moves the latent until every "
    "object's noun gets attention.",
    "structured": "Structured Diffusion (arXiv 2212.05032): it encodes each noun phrase by itself.",
    "structured+guided": "structured and guided together.",
}
CHECKS = {
    "judge": "the built-in model's judge finds exactly the prompt's things, in their colours.",
    "critic": "{critic} finds each object with its own attributes. That check errs often and does "
    "not count copies, so look at the pairs too.",
    "geneval": "the objects that {object_detector} finds meet GenEval's rules for presence, count, "
    "colour and position. The official scorer has other weights; “bentwood export” writes the "
    "folders that it reads.",
}


def describe(name: str, settings: Mapping[str, Any]) -> str:
    """A method in a sentence or two."""
    if about := settings["methods"][name].get("about"):
        return str(about)
    kind, _, options = name.partition(":")
    if kind not in METHODS:
        return "A method supplied by whoever ran this evaluation."
    return METHODS[kind] + f" Here with {options}." * bool(options)


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    bar: float | None = None  # a share to draw
    shows: str | None = None  # the filter of pairs that it links to


@dataclass(frozen=True)
class Column:
    title: str
    meaning: str  # a format, of the evaluation's settings
    cell: Callable[[Row], Cell | None]
    paired: bool = False  # plain has none


def _interval(estimate: Estimate, form: str) -> str:
    return f"{estimate.low:{form}} to {estimate.high:{form}}"


def _share(rate: Estimate | None) -> Cell | None:
    return Cell(f"{rate.value:.1%}", _interval(rate, ".1%"), bar=rate.value) if rate else None


def _changed(count: int, rate: Estimate | None, shows: str) -> Cell | None:
    return Cell(f"{count} of {rate.count}", _interval(rate, ".1%"), shows=shows) if rate else None


def _mean(mean: Estimate | None, form: str) -> Cell | None:
    return Cell(f"{mean.value:{form}}", _interval(mean, form)) if mean else None


def _number(value: float | None, form: str) -> Cell | None:
    return None if value is None else Cell(f"{value:{form}}")


COLUMNS = (
    Column("Right", "The share of images in which {check}", lambda row: _share(row.right)),
    Column(
        "Objects present",
        "The share of the prompts' objects that show, each with its own attributes.",
        lambda row: _share(row.present),
    ),
    Column(
        "Fixed",
        "Of plain's wrong images, those that the method gets right.",
        lambda row: _changed(row.fixed, row.fixed_rate, "fixed"),
        paired=True,
    ),
    Column(
        "Spoiled",
        "Of plain's right images, those that the method gets wrong.",
        lambda row: _changed(row.spoiled, row.spoiled_rate, "spoiled"),
        paired=True,
    ),
    Column(
        "Text score",
        "The cosine of image and prompt in {critic}; higher is better.",
        lambda row: _mean(row.text, ".4f"),
    ),
    Column(
        "Text gain",
        "The text score less that of plain's image of the same prompt and seed.",
        lambda row: _mean(row.text_gain, "+.4f"),
        paired=True,
    ),
    Column(
        "Fréchet",
        "The distance to {reference[0]} reference images, in the features of {features}; lower is "
        "better. It is not FID, and compares only between sets of one size.",
        lambda row: _number(row.frechet, ".1f"),
    ),
    Column(
        "Seconds",
        "The time for one image, in batches of {batch}.",
        lambda row: _number(row.seconds, ".2f"),
    ),
    Column(
        "MB",
        "One image's peak tensor memory beyond the weights, in megabytes.",
        lambda row: _number(row.megabytes, ".0f"),
    ),
)


def task_columns(rows: Sequence[Row]) -> list[Column]:
    """Right, by the task that the prompt file gives each prompt."""

    def of_task(task: str, row: Row) -> Cell | None:
        return _share(row.tasks.get(task))

    def overall(row: Row) -> Cell | None:
        return _number(row.overall, ".1%")

    columns = [Column(task, "", partial(of_task, task)) for task in rows[0].tasks]
    return [*columns, Column("Mean of tasks", "", overall)]


def meaning(column: Column, settings: Mapping[str, Any]) -> str:
    check = CHECKS[settings["check"]].format_map(settings)
    if (threshold := settings.get("threshold")) not in (None, THRESHOLD):
        check += f" Outside counting, a detection needs {threshold}, not GenEval's {THRESHOLD}."
    return column.meaning.format_map({**settings, "check": check})
