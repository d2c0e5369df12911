"""Sizes, durations and link speeds as people write them."""

import re
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

_PREFIXES = "KMGT"
_SIZE = re.compile(
    r"(\d+(?:_\d+)*(?:\.\d+)?|\.\d+) ?(?:([KMGTP])(IB?|B)?|B|BYTES?)?(/S)?",
    re.IGNORECASE | re.ASCII,
)
_SPEED = re.compile(
    r"(\d{1,9}(?:\.\d{1,9})?) *([MGT])(BPS|B/S|BITS?(?:/S)?|BE?)?", re.IGNORECASE | re.ASCII
)
_SPEED_UNITS = {"T": 10**12, "G": 10**9, "M": 10**6}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) *([uµμm]?s)")
_PERIOD_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION_UNITS = {"s": 10**6, "ms": 1000}


def _typed(value: object) -> str:
    """With any kind of space as one plain space."""
    return " ".join(str(value).split())


def parse_size(value: object) -> int:
    """Bytes from 4096, "4k", "4Ki" or "4KiB". "4KB" is refused: fio and SI disagree about it."""
    text = _typed(value)
    if len(text) > 40:
        raise ValueError("is too long to be a size")
    match = _SIZE.fullmatch(text)
    if not match and _SIZE.fullmatch(text.replace(",", "")):
        raise ValueError(f"{value!r} is ambiguous; write it without commas, like 1536 or 1.5GiB")
    if not match:
        raise ValueError(f"{value!r} is not a size; write it like 4096, 4KiB or 1GiB")
    number, prefix, suffix, per_second = match.groups()
    if per_second:
        raise ValueError(f"{value!r} is not a size; leave out the /s, which a rate has by itself")
    if suffix and suffix.upper() == "B":
        raise ValueError(f"{value!r} is ambiguous; write {number}{prefix.upper()}iB, or bytes")
    power = f"{_PREFIXES}P".index(prefix.upper()) + 1 if prefix else 0
    size = Fraction(number.replace("_", "")) * KIB**power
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


def parse_duration(value: object) -> int:
    """Microseconds from "500us", "2ms" or "1.5s". A bare number could be any."""
    match = _DURATION.fullmatch(_typed(value))
    if not match:
        raise ValueError(f"{str(value)[:40]!r} is not a duration; write it like 500us or 2ms")
    microseconds = Fraction(match[1]) * _DURATION_UNITS.get(match[2], 1)
    if microseconds.denominator != 1:
        raise ValueError(f"{value!r} is not a whole number of microseconds")
    return int(microseconds)


def parse_period(value: object) -> timedelta:
    """From "45s", "30m", "12h", "90d" or "2w", up to a hundred years."""
    match = re.fullmatch(r"([0-9]{1,10}) *([smhdw])", _typed(value))
    seconds = int(match[1]) * _PERIOD_UNITS[match[2]] if match else 0
    if not 0 < seconds <= 36500 * _PERIOD_UNITS["d"]:
        raise ValueError(f"{str(value)[:40]!r} is not a period; write it like 30m, 12h or 90d")
    return timedelta(seconds=seconds)


def format_duration(microseconds: int) -> str:
    """Exactly, and as parse_duration reads it."""
    for name, unit in _DURATION_UNITS.items():
        if microseconds >= unit:
            return f"{Decimal(microseconds) / unit}{name}"
    return f"{microseconds}us"


def parse_speed(value: object) -> int:
    """Bits a second from "10G", "10Gbps", "10Gbit/s" or "10GbE". A bare number could be any."""
    match = _SPEED.fullmatch(_typed(value))
    if not match:
        raise ValueError(f"{str(value)[:40]!r} is not a link speed; write it like 10Gbps or 100M")
    number, prefix, suffix = match.groups()
    if suffix in ("B", "B/s", "Bps"):
        raise ValueError(f"{value!r} reads as bytes; write bits a second, like 10Gbps")
    return int(Fraction(number) * _SPEED_UNITS[prefix.upper()])


def format_speed(bits_per_s: float) -> str:
    prefix = next((name for name, unit in _SPEED_UNITS.items() if bits_per_s >= unit), "M")
    return f"{bits_per_s / _SPEED_UNITS[prefix]:.4g}{prefix}bps"
