"""Keep other libraries' chatter off the terminal."""

import os
import warnings


def quiet_libraries() -> None:
    """Hide the libraries' advice to programmers. Call it before they are imported."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    warnings.filterwarnings("ignore", message=".*deprecated|torch.meshgrid")
