"""A prompt file's plain text."""

import codecs
import re
import warnings
from pathlib import Path

from bentwood.core.errors import InputError

_UTF16 = ("utf-16-le", "utf-16-be")  # if in doubt, the first
_SAMPLE = 2**16  # bytes
_REMEDY = "save it as UTF-8 text or CSV"
_DOCUMENT = re.compile(r"\s*(%PDF-|<\?xml|<!doctype|<html)", re.IGNORECASE)


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # In UTF-16, a space or a Latin letter has a zero byte. A single one may be a stray.
    start = data[:_SAMPLE]
    counts = {
        wide: len(re.findall("[a-z \t\r\n]", start.decode(wide, "ignore"))) for wide in _UTF16
    }
    if max(counts.values()) > max(1, len(start) / 1000):
        return max(counts, key=counts.__getitem__)
    try:
        data.decode()
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def text_of(path: Path) -> str:
    """Its lines end in `\\n`, and the byte order marks of joined files are gone."""
    from striprtf.striprtf import rtf_to_text

    try:
        text = path.read_text(encoding := _encoding(path.read_bytes()))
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
    return text.replace("\ufeff", "")
