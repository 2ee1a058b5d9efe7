"""Which steps of the method run, and when."""

from dataclasses import dataclass
from typing import Literal

from bentwood.core.errors import InputError, check_choice


@dataclass(frozen=True)
class Settings:
    """Noise levels run from 1000 (pure noise) to 0, as Stable Diffusion's timesteps do."""

    start: float = 800  # the noise level at which the correction begins
    settle: float = 500  # below this level the layout is taken as settled
    reuse: float = 50  # how far the noise falls before regions are found anew; 0 is every step
    margin: float = 0.125  # how far the edit reaches past a mask, as a fraction of the side
    edit: Literal["shares", "logits"] = "shares"  # "logits" is the paper's arithmetic
    boundary: bool = True  # Boundary Correction; without it a region is its whole box
    eliminate: bool = True  # Conflict Elimination
    enhance: bool = True  # Target Enhancement
    smooth: bool = True  # Smooth Involvement
    room: bool = True  # from the first step, lift a faint object's words where it can appear
    single: bool = True  # keep "a cat" from becoming two
    evidence: bool = True  # a cell goes to the object that clearly leads in it, whatever the shapes
    track: bool = True  # each detection builds on the last
    end: float = 200  # the noise level below which the correction stops

    def __post_init__(self) -> None:
        if self.edit not in ("shares", "logits"):
            raise InputError(f"edit={self.edit!r} is unknown; use 'shares' or 'logits'.")
        if not self.margin >= 0:
            raise InputError("margin is a fraction of the side; give 0 or more.")
        for name in ("start", "settle", "end", "reuse"):
            if not 0 <= getattr(self, name) <= 1000:
                raise InputError(f"{name} is a noise level; give a number from 0 to 1000.")


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        end=0,
        reuse=0,
        margin=0,
        edit="logits",
        room=False,
        single=False,
        evidence=False,
        track=False,
    ),
}


def settings_for(preset: str | Settings) -> Settings:
    if isinstance(preset, Settings):
        return preset
    check_choice("preset", preset, PRESETS)
    return PRESETS[preset]
