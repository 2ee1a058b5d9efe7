"""A user's own method: `function(pipe, prompts, **options)` returns the images."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from inspect import getdoc, getmodule
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from PIL import Image

from bentwood.core.devices import seeded
from bentwood.core.errors import InputError, first_line, memory_errors
from bentwood.detection.trained import Detector
from bentwood.evaluation.cases import Case
from bentwood.evaluation.methods.fingerprints import fingerprint, innermost
from bentwood.evaluation.methods.table import negatives
from bentwood.hosts.diffusers.families import family_of
from bentwood.hosts.diffusers.sampling import Output, generate
from bentwood.hosts.diffusers.weighting import Weighting
from bentwood.media.images import flattened

PREFIX = "bentwood_method_"  # so that a file's name hides no library
# A function may fill a cache or a counter as it runs, and is still the function that it was.
_BEFORE_USE: dict[str, str] = {}


@contextmanager
def _users_code(what: str, file: str | None) -> Iterator[None]:
    try:
        with memory_errors():
            yield
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f" in line {lines[-1]} of {file}" if lines else ""
        raise InputError(
            f"{what} failed{where} ({type(error).__name__}: {first_line(error)[:300]}); fix it, "
            "or leave it out."
        ) from error


def _check_neighbours(file: Path) -> None:
    """Python has one module of a name, so two methods' helpers would pass for each other."""
    methods = [module for name, module in list(sys.modules.items()) if name.startswith(PREFIX)]
    others = {Path(module.__file__ or "").parent for module in methods} - {file.parent}
    for path in file.parent.iterdir():
        taken = Path(getattr(sys.modules.get(path.stem), "__file__", None) or "")
        if {taken, taken.parent} & {folder / path.name for folder in others}:
            raise InputError(f"Another method has imported its own {path.name}; rename {path}.")


def load_function(file: Path, name: str) -> Callable[..., Any]:
    """Import the file, which may import its neighbours, as a script may."""
    if not (file := file.expanduser().absolute()).is_file():
        raise InputError(f"There is no file {file}; check the path.")
    _check_neighbours(file)
    spec = spec_from_file_location(PREFIX + file.stem, file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    with _users_code(f"Importing {file.name}", str(file)):
        # Python's cache of bytecode would miss an edit of the same length in the same second.
        exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    if not callable(function := getattr(module, name, None)):
        offered = [k for k, v in vars(module).items() if callable(v) and getmodule(v) is module]
        raise InputError(
            f"{file.name} has no function {name!r}; write {file.name}:"
            f"{offered[0] if len(offered) == 1 else 'FUNCTION'}."
        )
    return function


@dataclass(frozen=True)
class Function:
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        inner = innermost(self.function)
        return getattr(inner, "__name__", type(inner).__name__).strip("<>")

    def _fingerprint(self) -> str:
        found = fingerprint(self.function)
        return _BEFORE_USE.get(found, found)

    def record(self) -> dict[str, Any]:
        about = (getdoc(innermost(self.function)) or f"The function {self.name}.").split("\n\n")[0]
        version = getattr(self.function, "version", None)
        return {
            "about": " ".join(about.split())[:300],
            "fingerprint": str(version) if version else self._fingerprint(),
        }

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before = self._fingerprint()
        try:
            yield
        finally:
            _BEFORE_USE[fingerprint(self.function)] = before

    def _call(self, pipe: Any, prompt: list[str], **options: Any) -> SimpleNamespace:
        """The function's images, as a pipeline would return them."""
        code, count = getattr(innermost(self.function), "__code__", None), len(prompt)
        with _users_code(f"The method {self.name}", code and code.co_filename):
            output = self.function(pipe, prompt, **options)
        images = getattr(output, "images", output)
        images = images if isinstance(images, list | tuple) else [images]
        kinds = {type(image).__name__ for image in images if not isinstance(image, Image.Image)}
        if kinds or len(images) != count:
            given = min(kinds) if kinds else f"{len(images)} images for {count} prompts"
            raise InputError(
                f"The method {self.name} returned {given}; return one PIL image for each prompt."
            )
        images = [flattened(image, "white") for image in images]
        checked = getattr(pipe, "safety_checker", None) is not None
        blacked = [checked and not image.getbbox() for image in images]
        return SimpleNamespace(images=images, nsfw_content_detected=blacked)

    def generate(
        self, pipe: Any, cases: Sequence[Case], detector: Detector | None, **options: Any
    ) -> Output:
        """The function gets the stock pipeline, free for hooks of its own, and texts as typed."""
        family, call = family_of(pipe), partial(self._call, pipe)
        prompts, seeds = [case.prompt for case in cases], [case.seed for case in cases]
        options |= negatives(cases, options)
        with family.eager(), seeded(seeds[0], pipe._execution_device):
            output = generate(pipe, prompts, seeds, literal=True, call=call, **options)
        texts = [*prompts, *(case.negative for case in cases if case.negative)]
        if family.takes_weights and Weighting(family).changes(*texts):
            output.notes.append(
                f"Plain applies weights and long prompts; {self.name} gets them as typed."
            )
        return output
