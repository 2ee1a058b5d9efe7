"""Tell when a local model, LoRA or starting image has been changed in place."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from bentwood.core.files import digest
from bentwood.hosts.diffusers.loading import lora_source
from bentwood.models import BUILTIN
from bentwood.models.loading import loading
from bentwood.workflows.settings import GenerationSettings

MOST_HASHED = 2**28  # bytes; a larger file goes by its size and times, which costs nothing


def _files(source: str) -> list[Path]:
    """A file; a diffusers folder's index and parts; or a LoRA's folder. A hub name has none."""
    path = Path(source).expanduser()
    if (index := path / "model_index.json").is_file():
        with loading("model", source, "a diffusers folder"):
            parts = [name for name in json.loads(index.read_bytes()) if not name.startswith("_")]
        found = [index, *(file for part in parts for file in (path / part).glob("[!.]*"))]
    else:
        found = [path, *path.glob("*.safetensors"), *path.glob("*.bin")]
    return sorted(file for file in found if file.is_file())


def _stamp(file: Path) -> str:
    if (stat := file.stat()).st_size > MOST_HASHED:
        return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def stamped(settings: GenerationSettings) -> GenerationSettings:
    """With the digest of its files, unless it has that of a model already loaded."""
    if settings.weights:
        return settings
    sources = [settings.model] * (settings.model != BUILTIN)
    loras = *settings.loras, *(settings.object_loras or {}).values(), *(settings.tag_loras or ())
    sources += [lora_source(lora)[0] for lora in loras]
    sources += filter(None, (settings.base, settings.vae, settings.image))
    stamps = [_stamp(file) for source in sources for file in _files(source)]
    return replace(settings, weights=digest({}, " ".join(stamps))[:16] if stamps else None)
