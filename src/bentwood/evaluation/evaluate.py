"""Generate the same cases in several ways, score them, and write the report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bentwood.core.errors import InputError, UnsupportedError, check_whole, memory_errors
from bentwood.core.files import digest
from bentwood.core.messages import say
from bentwood.core.runs import paced, this_process
from bentwood.detection.files import checksum, load_detector
from bentwood.detection.trained import Detector
from bentwood.evaluation.cases import Case, cases_for
from bentwood.evaluation.folder import Arm, Folder, cases_digest
from bentwood.evaluation.methods.choice import AnyMethod, Given, methods_for
from bentwood.evaluation.methods.functions import Function
from bentwood.evaluation.methods.imported import Imported
from bentwood.evaluation.methods.table import METHODS, Method
from bentwood.evaluation.metrics.frechet import Features, Moments, reference_files
from bentwood.evaluation.metrics.scoring import Scorer
from bentwood.evaluation.report.figures import Row, row_of, verdict
from bentwood.evaluation.report.page import save_report
from bentwood.evaluation.report.tables import save_tables
from bentwood.evaluation.run import SCALES, Run, curve_methods
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.identity import card_of, model_name, pipeline_digest
from bentwood.hosts.diffusers.sampling import batch_size, with_defaults
from bentwood.media.images import read_image
from bentwood.models import DEFAULT_CRITIC, DEFAULT_FEATURES, DEFAULT_OBJECT_DETECTOR

STEPS = 50  # as the stock pipelines and the paper have it


@dataclass(frozen=True)
class Outcome:
    verdict: str
    rows: list[Row]  # plain's first; those of the curve last
    report: Path


def _methods(pipe: Any, names: Sequence[Given] | None, cases: list[Case]) -> dict[str, AnyMethod]:
    card = card_of(pipe)
    names = [names] if isinstance(names, str | Path) or callable(names) else names
    methods = methods_for(names or list(METHODS), cases, card.peers if card else None)
    ours = {name: method for name, method in methods.items() if isinstance(method, Method)}
    unfit = {name: cause for name, method in ours.items() if (cause := method.unfit_for(pipe))}
    for name, cause in unfit.items():
        if names:
            raise UnsupportedError(f"{cause}; leave the method {name} out.")
        say(f"{cause}, so {name} is left out.")
    return {name: method for name, method in methods.items() if name not in unfit}


def _check(pipe: Any, check: str | None, cases: list[Case], critic: str | None) -> str:
    lines = [case.rules for case in cases if case.rules]
    usual = "judge" if card_of(pipe) else "geneval" if len(lines) == len(cases) else "critic"
    coloured = any(clause.colour for rules in lines for clause in rules.include)
    if (check := check or usual) == "geneval" and coloured and not critic:
        raise InputError("GenEval's colours are read by the critic; name one.")
    return check


def _check_minutes(minutes: float, curve: int) -> None:
    if not (isinstance(minutes, int | float) and 0 < minutes < 10**6):
        raise InputError(f"minutes is {minutes!r}; give a number above 0, such as 10.")
    if curve or this_process().world_size > 1:
        raise InputError("A limit in minutes is for one process and no curve; drop the others.")


def _reference(folder: Folder, files: Sequence[Path], features: Features | None) -> Moments:
    moments, saved = Moments(), folder.reference
    if features and saved.exists():
        moments.load(saved, len(files))
    elif features:
        for file in paced(files, len(files), "Reading the reference", shared=False):
            moments.add(features([read_image(file, "white")])[0])
        moments.save(saved)
    return moments


def _outcome(folder: Folder, reference: Moments) -> Outcome:
    names, scales = folder.settings["method_order"], SCALES if folder.settings["curve"] else ()
    arms = [
        *map(Arm, names),
        *(Arm(name, scale) for name in curve_methods(names) for scale in scales),
    ]
    rows = [row_of(folder, arm, reference) for arm in arms]
    words = verdict(*rows[:2])
    save_tables(folder, rows, words)
    save_report(folder, rows, words)
    return Outcome(words, rows, folder.path / "report.html")


@memory_errors()
def evaluate(
    pipe: Any,
    prompts: str | Path | Sequence[str] | Sequence[Case],
    out: str | Path,
    *,
    methods: Sequence[Given] | None = None,
    critic: str | None = DEFAULT_CRITIC,
    check: str | None = None,
    object_detector: str = DEFAULT_OBJECT_DETECTOR,
    reference: str | Path | None = None,
    features: str = DEFAULT_FEATURES,
    curve: int = 0,
    detector: str | Path | Detector | None = None,
    batch: int | None = None,
    minutes: float | None = None,
    source: str | None = None,
    **options: Any,
) -> Outcome | None:
    """`evaluate(pipe, "cc", "out")` compares methods with the plain pipeline, and writes a report.

    The same call resumes. Of several processes, the first writes the report; the rest get None.

    Args:
        pipe, options: a stock pipeline, and its keywords.
        prompts: a set's name, a file, or a list.
        out: a folder of its own.
        methods: names, functions `(pipe, prompts, **options) -> images`, "FILE.py:FUNCTION", or
            folders of images. By default, all the built-in ones that the pipeline can run.
        critic, check: the CLIP or SigLIP model that scores; and "judge", "critic" or "geneval".
        object_detector: the Mask2Former or DETR model of the geneval check.
        reference, features: real images, and the model in which the distance to them is taken.
        curve: how many cases to generate at each guidance scale too.
        detector: a trained one, for the methods that guide.
        batch: images a call.
        minutes: stop after this long, and report on the cases that are done.
        source: what the report calls the prompts; by default, the set's or the file's name.
    """
    if minutes is not None:
        _check_minutes(minutes, curve)
    family, card = family_of(pipe), card_of(pipe)
    options = with_defaults(pipe, options, STEPS)
    ready = isinstance(prompts, list) and prompts and isinstance(prompts[0], Case)
    cases: list[Case] = prompts if ready else cases_for(prompts, card)  # type: ignore[assignment, arg-type]
    chosen, trained = _methods(pipe, methods, cases), load_detector(detector) if detector else None
    for note in trained.check(family.shapes(), family.denoiser) if trained else ():
        say(note)
    batch = batch_size((options["height"], options["width"])) if batch is None else batch
    check_whole("batch", batch, 1, 256)
    check_whole("curve", curve, 0, 10**9)
    if curve and isinstance(chosen[curve_methods(list(chosen))[-1]], Imported):
        raise InputError("A folder has no images at other scales; name another method first.")
    check, named = _check(pipe, check, cases, critic), isinstance(prompts, str | Path)
    files = reference_files(Path(reference).expanduser()) if reference else []
    settings: dict[str, Any] = {
        "model": model_name(pipe),
        "weights": pipeline_digest(pipe),
        "prompts": cases_digest(cases),
        "source": Path(source or str(prompts)).name if source or named else None,
        "count": len(cases),
        "sampling": options,
        "method_order": list(chosen),
        "methods": {name: method.record() for name, method in chosen.items()},
        "detector": trained and checksum(trained),
        "check": check,
        "object_detector": str(object_detector) if check == "geneval" else None,
        "critic": critic and str(critic),
        "features": str(features) if files else None,
        "reference": [len(files), digest({}, str([(f.name, f.stat().st_size) for f in files]))],
        "curve": min(curve, len(cases)),
        "batch": batch,
    }
    device = str(pipe._execution_device)
    scorer = Scorer(check, settings["critic"], settings["features"], device, str(object_detector))
    settings["threshold"] = scorer.threshold
    if unchecked := scorer.note_on(cases):
        say(unchecked)
    first = this_process().rank == 0
    with Folder.claim(Path(out).expanduser(), settings) as folder, ExitStack() as stack:
        for function in (method for method in chosen.values() if isinstance(method, Function)):
            stack.enter_context(function.in_use())
        moments = _reference(folder, files, scorer.features if first else None)
        done = (run := Run(pipe, folder, cases, chosen, trained, scorer)).run(minutes)
        for note in run.notes:
            say(note)
        if not first:
            return None
        (folder := Folder(folder.path, folder.settings | {"count": done})).save()
        return _outcome(folder, moments)
