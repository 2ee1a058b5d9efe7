"""Open the model that a user names. Torch is imported after the checks."""

from typing import TYPE_CHECKING, Any

from bentwood.core.errors import InputError
from bentwood.models import AUTOENCODER, DEFAULT_GENERATOR

if TYPE_CHECKING:
    from bentwood.bending.bend import Bend


def _own_model(bend: "Bend") -> tuple[str | None, str | None, str | None]:
    """Its generator, its pipeline and its autoencoder, of which it has one."""
    source = bend.origin.source or ""
    if source.startswith(AUTOENCODER):
        return None, None, source.removeprefix(AUTOENCODER)
    return (None, source, None) if bend.part else (source, None, None)


def open_model(
    name: str | None,
    factory: str | None,
    model: str | None,
    device: str | None,
    autoencoder: str | None = None,
    truncation: float | None = None,
    label: int | None = None,
    *,
    bend: "Bend | None" = None,
    **loading: Any,
) -> Any:
    """The named generator, pipeline or autoencoder; else a bend's own; else the default generator.

    A file never picks a factory. `loading` goes to `load_pipeline`.
    """
    if (named := sum(map(bool, (name, factory, model, autoencoder)))) > 1:
        raise InputError(
            "Two generators are named; give one of --generator, --factory, --model, --autoencoder."
        )
    if bend and (
        (name if bend.part else model or autoencoder) or not (named or bend.origin.source)
    ):
        flag = "--model" if bend.part else "--generator" if named else "--factory"
        flag = "--autoencoder" if _own_model(bend)[2] else flag
        raise InputError(f"This bend was made for {bend.made_for}; name that with {flag}.")
    if bend and not named:
        name, model, autoencoder = _own_model(bend)
    if not name and (truncation is not None or label is not None):
        raise InputError("--truncation and --label go with a StyleGAN2 --generator; drop them.")
    if loading and not model:
        raise InputError(
            "--base, --vae, --scheduler, --lora and a model's dtype go with --model; drop them."
        )
    from bentwood.models.generators import load_generator, run_factory

    if model:
        from bentwood.hosts.diffusers.loading import load_pipeline

        return load_pipeline(model, device=device, **loading)
    if autoencoder:
        from bentwood.hosts.diffusers.autoencoder import load_autoencoder

        return load_autoencoder(autoencoder, device=device)
    if factory:
        return run_factory(factory, device=device)
    return load_generator(
        name or DEFAULT_GENERATOR, device=device, truncation=truncation, label=label
    )
