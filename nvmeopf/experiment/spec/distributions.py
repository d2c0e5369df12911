"""A group's `arrivals` and `addresses`: when its I/Os are due, and where they go."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator

from nvmeopf.validation import quote

_MAX_BURST = 65536
_MAX_ZIPF = 10


def _parse_arrivals(value: Any) -> str:
    text = str(value).strip().lower()
    if text in ("closed", "uniform", "poisson"):
        return text
    bursts = re.fullmatch(r"bursts\s*:\s*(\d{1,5})", text, re.ASCII)
    if bursts and 1 <= int(bursts[1]) <= _MAX_BURST:
        return f"bursts:{int(bursts[1])}"
    raise ValueError(
        f"must be closed, uniform, poisson, or bursts:N with N from 1 to {_MAX_BURST}, "
        f"not {quote(value)}"
    )


def _parse_addresses(value: Any) -> str:
    text = str(value).strip().lower()
    # fio's word for it is random.
    if text in ("uniform", "random"):
        return "uniform"
    zipf = re.fullmatch(r"zipf\s*:\s*(\d{1,2}|\d{0,2}\.\d{1,6})", text, re.ASCII)
    if zipf and 0 < float(zipf[1]) <= _MAX_ZIPF:
        return f"zipf:{float(zipf[1]):g}"
    raise ValueError(
        f"must be uniform, or zipf: and an exponent above 0 and up to {_MAX_ZIPF}, as in zipf:1.1, "
        f"not {quote(value)}"
    )


Arrivals = Annotated[str, PlainValidator(_parse_arrivals)]
Addresses = Annotated[str, PlainValidator(_parse_addresses)]
