"""Open the generator or pipeline that a user names. Torch is imported after the checks."""

from typing import TYPE_CHECKING, Any

from bentwood.core.errors import InputError
from bentwood.models import DEFAULT_GENERATOR

if TYPE_CHECKING:
    from bentwood.bending.bend import Bend


def open_model(
    name: str | None,
    factory: str | None,
    model: str | None,
    device: str | None,
    bend: "Bend | None" = None,
) -> Any:
    """The named generator or pipeline; else a bend's own; else the default generator.

    A file never picks a factory.
    """
    if (named := sum(map(bool, (name, factory, model)))) > 1:
        raise InputError("Two generators are named; give one of --generator, --factory, --model.")
    if bend and ((name if bend.part else model) or not (named or bend.origin.source)):
        flag = "--model" if bend.part else "--generator" if named else "--factory"
        raise InputError(f"This bend was made for {bend.origin.name}; name that with {flag}.")
    if bend and not named:
        name, model = (None, bend.origin.source) if bend.part else (bend.origin.source, None)
    from bentwood.models.generators import load_generator, run_factory

    if model:
        from bentwood.hosts.diffusers.loading import load_pipeline

        return load_pipeline(model, device=device)
    if factory:
        return run_factory(factory, device=device)
    return load_generator(name or DEFAULT_GENERATOR, device=device)
