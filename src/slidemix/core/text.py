"""Users' text: comparing it as people mean it, and keeping it harmless."""

import re
import string
import unicodedata
from functools import lru_cache
from urllib.parse import quote

from slidemix.core.errors import SlidemixError
from slidemix.core.files import fingerprint

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# Thousands separators that cannot be decimal marks: spaces, apostrophes, or a mark that recurs or precedes the other.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?![.,]\d{3}$)([.,'’\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_FULL_WIDTH = {ord(plain) + 0xFEE0: plain for plain in string.ascii_letters + string.digits + "+-._"}
_PLAIN = _INVISIBLE | _FULL_WIDTH


def tidy(text: str) -> str:
    """Return the text without stray spaces or full-width letters, and with accents composed, as macOS's are not."""
    return unicodedata.normalize("NFC", text).translate(_PLAIN).strip()


def number(text: str) -> float | None:
    """Return the number that a cell holds, with a decimal point or comma, or None if it holds none."""
    text = ungrouped(text.replace("−", "-").replace("，", ","))
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def ungrouped(text: str) -> str:
    """Return a number's text without the thousands separators that cannot be decimal marks."""
    return text.replace(grouped[1], "") if (grouped := _GROUPED.fullmatch(text)) else text


@lru_cache(2**12)  # a column repeats its few values
def spelling_key(text: str) -> str:
    """Return a key that ignores case, spaces and the width of characters, and is the same for 1, 1.0 and 1,0."""
    plain = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", "".join(plain.split()))


def header_words(heading: str) -> list[str]:
    """Return a heading's words in lower case, whether it is written as Patient ID, patient_id or patientId."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def how_many(count: int, noun: str, of_one: str = "", of_several: str = "") -> str:
    """Return a count with its noun, and with the verb that agrees, as in "1 file is" and "2 files are"."""
    return f"{count:,} {noun} {of_one}".strip() if count == 1 else f"{count:,} {noun}s {of_several}".strip()


def natural_order(text: str) -> list[int | str]:
    """Return a sort key that puts 2 before 10."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", text))]


def is_formula(text: str) -> bool:
    """Say whether a spreadsheet would run this text as a formula."""
    signs_only = not text.strip("+-/ ")
    return text.lstrip().startswith(("=", "@", "+", "-")) and not signs_only and number(text) is None


def inert(text: str) -> str:
    """Return the text so that no spreadsheet runs it as a formula."""
    return f"'{text}" if is_formula(text) else text


def refuse_formula(text: str, where: str) -> None:
    """Refuse text that a spreadsheet would run as a formula, saying `where` it stands."""
    if is_formula(text):
        raise SlidemixError(
            f"{where}: a spreadsheet would run {text!r} as a formula. "
            "Rename it so that it does not start with =, @, + or -."
        )


def file_name(text: str) -> str:
    """Return a safe file name that no other id gets. Plain ids stay as they are."""
    if re.fullmatch(r"\w([\w .+()-]*[\w)])?", text) and len(text.encode()) <= 200:
        return text
    return f"{quote(text, safe='').replace('.', '%2E')[:100]}~{fingerprint(text)[:8]}"
