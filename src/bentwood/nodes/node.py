"""What every node declares, in ComfyUI's terms."""

from typing import Any, ClassVar

Input = tuple[Any, dict[str, Any]]


class Node:
    """Its docstring opens its description, and `run` does its work."""

    CATEGORY, FUNCTION = "bentwood", "run"
    TITLE: ClassVar[str]
    DESCRIPTION: ClassVar[str] = ""
    RETURN_TYPES: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.DESCRIPTION = " ".join(f"{cls.__doc__} {cls.DESCRIPTION}".split())


def field(kind: Any, tooltip: str, **options: Any) -> Input:
    return kind, {"tooltip": tooltip, **options}


def number(tooltip: str, default: float, low: float, high: float) -> Input:
    return field("FLOAT", tooltip, default=default, min=low, max=high, step=0.01)


def shown(text: str, *outputs: Any) -> dict[str, Any]:
    """A node's outputs, with text to show on it."""
    return {"ui": {"bentwood": [text]}, "result": outputs}


GUIDED = field("MODEL", "From a Guide, or from a node chained onto one.")
OBJECT = field("STRING", "A noun or a phrase of the prompt, such as: tiger", default="")
