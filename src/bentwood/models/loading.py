"""A model's name is a path or a hub name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from bentwood.core.errors import BentwoodError, InputError, causes, first_line, memory_errors
from bentwood.core.messages import say

_SUFFIXES = (".safetensors", ".ckpt", ".pt", ".pth", ".gguf", ".sft", ".bin", ".pkl")
_LESS_MEMORY = "close other programs, or load a smaller model"


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the bar that each of its models would show as it loads. Downloads keep theirs."""
    from transformers.utils.logging import set_tqdm_hook

    before = set_tqdm_hook(lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)


def _could_be_on_the_hub(name: str) -> bool:
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return Path(name).suffix.lower() not in _SUFFIXES


@contextmanager
def loading(what: str, name: str, others: str, needs: str | None = None) -> Iterator[str]:
    """Yield the path or hub name, and turn a failure to load it into an error for the user.

    If the hub file `needs` is not in the cache, the download is announced first.
    """
    path = Path(name).expanduser()
    if not (path.exists() or _could_be_on_the_hub(name)):
        raise InputError(f"The {what} {name} does not exist; check the path.")
    try:
        online = not (path.exists() or constants.HF_HUB_OFFLINE)
        if needs and online and not isinstance(try_to_load_from_cache(name, needs), str):
            say(f"Downloading the {what} {name} from the Hugging Face hub.")
        with memory_errors(_LESS_MEMORY):
            yield str(path) if path.exists() else name
    except BentwoodError:
        raise
    except Exception as error:  # the hub, torch and safetensors each have errors of their own
        if any(isinstance(cause, GatedRepoError) for cause in causes(error)):
            raise InputError(
                f"The {what} {name} is gated; accept its licence at {constants.ENDPOINT}/{name} "
                f"and log in with `hf auth login`, or name {others}."
            ) from error
        remedy = "check the file" if path.exists() else "check its name and your connection"
        raise InputError(
            f"Cannot load the {what} {name!r} ({first_line(error)[:200]}); {remedy}, "
            f"or name {others}."
        ) from error
