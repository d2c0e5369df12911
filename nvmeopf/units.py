"""Sizes as people write them."""

import re
from fractions import Fraction

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

_PREFIXES = "KMGT"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])(IB|B)?|B)?", re.IGNORECASE | re.ASCII)


def parse_size(value: object) -> int:
    """Bytes from 4096, "4k" or "4KiB". "4KB" is refused: fio and SI disagree about it."""
    text = str(value).strip()
    if len(text) > 40:
        raise ValueError("is too long to be a size")
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{value!r} is not a size; write it like 4096, 4KiB or 1GiB")
    number, prefix, suffix = match.groups()
    if suffix and suffix.upper() == "B":
        raise ValueError(f"{value!r} is ambiguous; write {number}{prefix.upper()}iB, or bytes")
    size = Fraction(number) * (KIB ** (_PREFIXES.index(prefix.upper()) + 1) if prefix else 1)
    if size.denominator != 1:
        raise ValueError(f"{value!r} is not a whole number of bytes")
    return int(size)


def format_size(size: int) -> str:
    """The size in the largest unit that divides it."""
    for power in range(len(_PREFIXES), 0, -1):
        if size and size % KIB**power == 0:
            return f"{size // KIB**power}{_PREFIXES[power - 1]}iB"
    return str(size)


def round_size(size: float) -> str:
    """The size to three or four digits, for people to read."""
    power = next((power for power in range(len(_PREFIXES), 0, -1) if size >= KIB**power), 0)
    return f"{size / KIB**power:.4g}{_PREFIXES[power - 1]}iB" if power else f"{size:.0f}"
