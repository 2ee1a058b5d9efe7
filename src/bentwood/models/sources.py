"""A model's name is a path or a hub name."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache

from bentwood.core.errors import BentwoodError, InputError, first_line
from bentwood.core.messages import say
from bentwood.core.shadow import shadowed

_SUFFIXES = (".safetensors", ".ckpt", ".pt", ".pth")


@contextmanager
def _no_bars_of_parts() -> Iterator[None]:
    """Hide the bar that each part of a model would show as it loads. Downloads keep theirs."""
    with ExitStack() as stack:
        for name in ("diffusers.utils.logging", "transformers.utils.logging"):
            if logging := sys.modules.get(name):
                stack.enter_context(shadowed(logging, "_tqdm_active", False))
        yield


@contextmanager
def loading(what: str, name: str, others: str, needs: str | None = None) -> Iterator[str]:
    """Yield the path or hub name, and turn a failure to load it into an error for the user.

    If the hub file `needs` is not in the cache, the download is announced first.
    """
    path = Path(name).expanduser()
    if not path.exists() and (name.startswith((".", "/", "~")) or path.suffix in _SUFFIXES):
        raise InputError(f"The {what} {name} does not exist; check the path.")
    try:
        online = not (path.exists() or constants.HF_HUB_OFFLINE)
        if needs and online and not isinstance(try_to_load_from_cache(name, needs), str):
            say(f"Downloading the {what} {name} from the Hugging Face hub.")
        with _no_bars_of_parts():
            yield str(path) if path.exists() else name
    except BentwoodError:
        raise
    except Exception as error:  # the hub, torch and safetensors each have errors of their own
        remedy = "check the file" if path.exists() else "check its name and your connection"
        raise InputError(
            f"Cannot load the {what} {name!r} ({first_line(error)[:200]}); {remedy}, "
            f"or name {others}."
        ) from error
