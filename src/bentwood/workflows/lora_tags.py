"""Turn a prompt's `<lora:...>` tags into settings, given the folder that holds the LoRAs."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from bentwood.core.errors import InputError
from bentwood.guidance.request import Request
from bentwood.prompts.lora_tags import owner_of, take_tags
from bentwood.workflows.settings import GenerationSettings

SUFFIXES = (".safetensors", ".pt", ".ckpt", ".bin")


class LoraFolder:
    def __init__(self, folder: Path) -> None:
        if not (folder := folder.expanduser()).is_dir():
            raise InputError(f"There is no folder {folder}; give the one that holds your LoRAs.")
        self._folder, self._files = folder, defaultdict[str, list[Path]](list)
        for file in sorted(folder.rglob("*")):
            if file.suffix.lower() in SUFFIXES:
                path = file.relative_to(folder).as_posix().casefold()
                for name in {path, path.removesuffix(file.suffix.lower()), file.stem.casefold()}:
                    self._files[name].append(file)

    def _file(self, name: str) -> Path:
        files = self._files.get(name.replace("\\", "/").casefold())
        if not files:
            raise InputError(f"{self._folder} has no LoRA named {name!r}; check the tag.")
        if len(files) > 1:
            raise InputError(f"{name!r} could be {files[0]} or {files[1]}; name it with its path.")
        return files[0]

    def applied(self, settings: GenerationSettings) -> GenerationSettings:
        """A tag in a character's part of the prompt is that character's; any other, the image's."""
        prompt, tags = take_tags(settings.prompt)
        if not tags:
            return settings
        objects = Request(settings.objects).objects_of(prompt)
        own, whole = dict(settings.object_loras or {}), []
        for tag in tags:
            lora = f"{self._file(tag.name)}:{tag.weight:f}"
            if (owner := owner_of(prompt, tag.place, objects)) is None:
                whole.append(lora)
            elif own.setdefault(owner.text, lora) != lora:
                raise InputError(
                    f"{owner.text!r} has two LoRAs; keep one beside it, and set the other apart "
                    "with a comma or BREAK to give it the whole image."
                )
        return replace(
            settings, prompt=prompt, object_loras=own or None, tag_loras=(*whole,) or None
        )
