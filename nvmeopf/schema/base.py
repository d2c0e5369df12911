"""What the other models are built from."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from nvmeopf.schema.fields import BLOCK_SIZE, Model
from nvmeopf.units import format_size, parse_size

_Item = TypeVar("_Item")
_Model = TypeVar("_Model", bound=BaseModel)

MAX_SIZE = 2**50
DEFAULT_PAGE = 100
MAX_PAGE = 1000


class Input(Model):
    model_config = ConfigDict(
        validate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True
    )


class Output(BaseModel):
    """Ignores keys that it does not know, so that a client can talk to a later server."""

    model_config = ConfigDict(
        frozen=True, validate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True
    )


class Page(Output, Generic[_Item]):
    # Before Python 3.13, pydantic would look for docstrings in the source around each Page[X].
    # That is slow, and can raise TokenError on the last line of a wrapped signature.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[_Item]
    next: str | None = Field(description="The next page's `after`, or null on the last page.")


def every(page: Callable[[str | None, int], Page[_Item]]) -> Iterator[_Item]:
    """The items of all pages, as in `every(client.tenants.page)`."""
    after = None
    while True:
        found = page(after, MAX_PAGE)
        yield from found.items
        if not (after := found.next):
            return


def model_of(model: type[_Model], source: object, /, **given: Any) -> _Model:
    """A `model` with the `given` fields. The rest are attributes of `source`, or else defaults."""
    shared = (key for key in model.model_fields if key not in given and hasattr(source, key))
    return model(**{key: getattr(source, key) for key in shared}, **given)


def _whole_blocks(value: object) -> int:
    size = parse_size(value)
    if not 0 < size <= MAX_SIZE or size % BLOCK_SIZE:
        raise ValueError(
            f"must be a multiple of {format_size(BLOCK_SIZE)}, from that to "
            f"{format_size(MAX_SIZE)}, not {format_size(size)}"
        )
    return size


def bytes_schema(*examples: str) -> WithJsonSchema:
    kinds = [{"type": "integer", "minimum": 0}, {"type": "string"}]
    return WithJsonSchema({"anyOf": kinds, "examples": list(examples)}, mode="validation")


Blocks = Annotated[int, BeforeValidator(_whole_blocks), bytes_schema("10GiB")]
