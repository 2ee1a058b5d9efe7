"""The library's messages name arguments and options. Here they get the page's own remedies."""

import re

_REMEDIES = {
    r"use more steps, or boxes=": "raise Steps, or drag a box for each object",
    r"name at most (\d+) with objects=": r"list at most \1 under Correct the objects",
    r"use one of them, or name your own with objects=": "take away its box, LoRA or bend",
    r"`bentwood generate --lora-folder` applies them": "choose a LoRA beside its object",
    r" bentwood's commands apply them on .*": "",
    r"try a smaller size or batch, (.*)": r"try a smaller size, or start the studio with \1",
    r"train with a smaller batch or size, on a later layer, .*": "choose a later layer",
    r"make the bend without it": "start the studio without --offload",
    r"Lower the rate, or check your loss and generator": "Choose another layer or text",
    r"shorten it, or give it as several prompts": "shorten it",
    r"is neither a file nor an adapter of this pipeline; .*": "is gone; add the LoRA again.",
    r"or name a CLIP or SigLIP folder": "or start the studio with --critic and a CLIP folder",
    r"; name (an?|the|one) ": r"; choose \1 ",
}


def on_page(message: str) -> str:
    for pattern, remedy in _REMEDIES.items():
        message = re.sub(pattern, remedy, message)
    return message
