"""`bentwood generate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bentwood.cli import options
from bentwood.core.errors import InputError
from bentwood.core.messages import progress_bar, say
from bentwood.prompts.files import Entry, read_prompts
from bentwood.workflows.lora_tags import LoraFolder
from bentwood.workflows.settings import DENOISE, HIRES_DENOISE, row_problem, settings_for_each


def _box(text: str) -> tuple[str, tuple[float, float, float, float]]:
    name, _, corners = text.rpartition("=")
    try:
        x0, y0, x1, y1 = map(float, corners.split(","))
    except ValueError as error:
        raise InputError(f"{text!r} is not a box; write --box cat=0,0.2,0.5,0.9.") from error
    return name, (x0, y0, x1, y1)


def _by_object(texts: Sequence[str], twice: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """Those written OBJECT=FILE, and the others. A file's own name may hold an equals sign."""
    files = [
        text
        for text in texts
        if Path(text).exists() or Path(text.rpartition(":")[0] or text).is_file()
    ]
    whole = tuple(text for text in texts if "=" not in text or text in files)
    pairs = [text.partition("=")[::2] for text in texts if text not in whole]
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"An object has two {twice}.")
    return dict(pairs), whole


@options.grouped("model", options.model_options)
def generate(
    model: options.Model,
    prompt: Annotated[str | None, Argument(help="What to generate.", show_default=False)] = None,
    prompts: Annotated[Path | None, Option(help="A text, CSV or JSON lines file.")] = None,
    out: options.Folder = Path("out"),
    seed: Annotated[int, Option(help="The seed of each prompt's first image.")] = 0,
    count: Annotated[int, Option(help="Images a prompt, on consecutive seeds.")] = 1,
    negative: Annotated[
        str | None, Option("--negative", "--negative-prompt", help="What not to generate.")
    ] = None,
    strength: Annotated[float, Option(help="From 0, the stock image, to 1.")] = 1.0,
    preset: Annotated[str, Option(help="default or paper.")] = "default",
    detector: options.DetectorFile = None,
    objects: Annotated[
        list[str] | None, Option("--object", help="A phrase to keep apart; may be repeated.")
    ] = None,
    box: Annotated[
        list[str] | None, Option(help="Place an object: cat=X0,Y0,X1,Y1; may be repeated.")
    ] = None,
    bend: Annotated[
        list[str] | None,
        Option(help="FILE bends the image, and OBJECT=FILE one object; may be repeated."),
    ] = None,
    lora_folder: Annotated[
        Path | None, Option(help="Where the LoRAs of the prompts' <lora:NAME:WEIGHT> tags are.")
    ] = None,
    clip_skip: Annotated[
        int | None, Option(help="As in AUTOMATIC1111: 2, or ComfyUI's -2, skips CLIP's last layer.")
    ] = None,
    image: Annotated[str | None, Option(help="An image to start from.")] = None,
    denoise: Annotated[
        float | None, Option(help=f"How much of that image is made anew; {DENOISE} by default.")
    ] = None,
    hires: Annotated[
        float | None, Option(help="Enlarge by this factor, in a second pass on the same regions.")
    ] = None,
    hires_denoise: Annotated[
        float | None, Option(help=f"How much that pass makes anew; {HIRES_DENOISE} by default.")
    ] = None,
    compare: Annotated[bool, Option("--compare", help="Also write plain beside guided.")] = False,
    explain: Annotated[
        bool, Option("--explain", help="Also draw each object's map, box and mask over the steps.")
    ] = False,
) -> None:
    """Generate guided images for PROMPT, or for a file of prompts.

    Images that are already in the folder are skipped, so the same command resumes a stopped run.
    """
    if bool(prompt and prompt.strip()) == (prompts is not None):
        raise InputError("Say what to generate: give either a PROMPT or --prompts FILE.")
    entries = read_prompts(prompts) if prompts else [Entry(prompt or "")]
    boxes = dict(map(_box, box or ()))
    bends, whole_bends = _by_object(bend or [], "bends; chain them with `bend render --save`")
    object_loras, loras = _by_object(model.settings.loras, "LoRAs; give it one")
    base = replace(model.settings, seed=seed, negative=negative, strength=strength, preset=preset)
    base = replace(base, objects=tuple(objects) if objects else None, detector=detector)
    base = replace(base, boxes=boxes, bends=bends, whole_bends=whole_bends)
    base = replace(base, image=image, denoise=denoise, hires=hires, hires_denoise=hires_denoise)
    base = replace(base, clip_skip=clip_skip and abs(clip_skip))
    base = replace(base, loras=loras, object_loras=object_loras or None)
    jobs = settings_for_each(base, entries, count)
    if lora_folder:
        jobs = list(map(LoraFolder(lora_folder).applied, jobs))
    from bentwood.workflows.generate import Generation

    run = Generation(jobs, out, compare, explain, model.device, model.offload)
    said: set[str] = set()
    rows = {entry.prompt: entry for entry in reversed(entries)}
    results, done, skipped, refused = iter(run), 0, 0, 0
    with progress_bar() as progress:
        task = progress.add_task("Generating", total=len(run.jobs))
        run.on_step = lambda share: progress.update(task, completed=done + share)
        for done, job in enumerate(run.jobs):  # noqa: B007
            try:
                result = next(results)
            except InputError:
                if not (problem := row_problem(base, rows.get(job.prompt, Entry(job.prompt)))):
                    raise
                say(f"Skipped an image. {problem}")
                refused += 1
                continue
            print(*result.files, sep="\n", flush=True)
            skipped += result.report is None
            for note in result.notes:
                if note not in said:
                    say(note)
                    said.add(note)
    if skipped:
        say(f"{skipped} of {len(run.jobs)} were already there; change --seed for new images.")
    if refused:
        say(f"{refused} of {len(run.jobs)} were skipped; mend the rows above, and run this again.")
        raise Exit(1)
