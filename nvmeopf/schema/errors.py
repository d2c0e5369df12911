"""The one shape of an error on the wire, and how it maps to exceptions."""

from nvmeopf import errors
from nvmeopf.schema.base import Output

# The first that matches applies.
_KINDS: list[tuple[type[errors.NvmeopfError], int, str]] = [
    (errors.TooManyLoginsError, 429, "too_many_logins"),
    (errors.AuthenticationError, 401, "unauthenticated"),
    (errors.ForbiddenError, 403, "forbidden"),
    (errors.NotFoundError, 404, "not_found"),
    (errors.NoSpaceError, 409, "no_space"),
    (errors.ConflictError, 409, "conflict"),
    (errors.TooLargeError, 413, "too_large"),
    (errors.InputError, 422, "invalid"),
    (errors.TargetError, 503, "target_unavailable"),
    (errors.StoreError, 503, "store_unavailable"),
    (errors.BuildError, 503, "build_failed"),
    (errors.NvmeopfError, 500, "internal"),
]


class Problem(Output):
    code: str
    """For programs. docs/reference/rest.md lists them."""
    message: str
    """For people."""
    field: str | None = None
    """The dotted path of the key at fault."""


class Failure(Output):
    error: Problem


def to_wire(error: errors.NvmeopfError) -> tuple[int, Failure]:
    status, code = next((status, code) for kind, status, code in _KINDS if isinstance(error, kind))
    field = error.field if isinstance(error, errors.InputError) else None
    return status, Failure(error=Problem(code=code, message=str(error), field=field))


def from_wire(problem: Problem) -> errors.NvmeopfError:
    kind = next((kind for kind, _, code in _KINDS[:-1] if code == problem.code), errors.ServerError)
    if issubclass(kind, errors.InputError):
        return kind(problem.message.removeprefix(f"{problem.field}: "), problem.field)
    return kind(problem.message)
