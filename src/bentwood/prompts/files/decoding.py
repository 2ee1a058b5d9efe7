"""A prompt file's plain text."""

import re
import unicodedata
import warnings
from pathlib import Path

from bentwood.core.errors import InputError

_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "cp1252")  # UTF-16 by its byte order mark
_REMEDY = "save it as UTF-8 text or CSV"
_DOCUMENT = re.compile(r"\s*(%PDF-|<\?xml|<!doctype|<html)", re.IGNORECASE)


def text_of(path: Path) -> str:
    """Its lines end in `\\n`, its accents are composed, and it has no byte order mark."""
    from bs4 import UnicodeDammit
    from striprtf.striprtf import rtf_to_text

    if not (content := path.read_bytes()):
        raise InputError("it holds no prompt; write one a line")
    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).original_encoding
    try:
        text = path.read_text(encoding := found if found in _ENCODINGS else "utf-8")
        if text.startswith(r"{\rtf"):
            # RTF spells an emoji as two UTF-16 halves.
            text = rtf_to_text(text).encode("utf-16", "surrogatepass").decode("utf-16")
    except (LookupError, ValueError) as error:
        raise InputError(f"it is not UTF-8, UTF-16 or Windows-1252 text; {_REMEDY}") from error
    if "\0" in text or _DOCUMENT.match(text):
        raise InputError(f"it is not plain text; {_REMEDY}")
    # Any other code page decodes as this one too, so show what came of it.
    if encoding == "cp1252" and (word := re.search(r"\S{0,20}[^\0-\x7f]\S{0,20}", text)):
        number = text.count("\n", 0, word.start()) + 1
        warnings.warn(
            f"Read {path} as Windows-1252; if {word[0]!r} in line {number} is wrong, {_REMEDY}.",
            stacklevel=1,
        )
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))
