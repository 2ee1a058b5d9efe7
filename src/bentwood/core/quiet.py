"""Keep other libraries' chatter off the terminal."""

import os
import warnings


def quiet_libraries() -> None:
    """Hide the libraries' advice to programmers. Downloads still show their progress."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    warnings.filterwarnings("ignore", message=".*deprecated|torch.meshgrid")
    import diffusers.utils.logging
    import transformers.utils.logging
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars

    downloads_show = not are_progress_bars_disabled()
    diffusers.utils.logging.disable_progress_bar()
    transformers.utils.logging.disable_progress_bar()  # this hides the hub's too
    if downloads_show:
        enable_progress_bars()
