"""Every error that nvmeopf raises on purpose. Each message is fit to show a user."""


class NvmeopfError(Exception):
    """The base of all the others."""


class InputError(NvmeopfError):
    """A file, name or value that the user gave is wrong. Nothing was changed.

    `field` is the dotted path of the key at fault, if there is one.
    """

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.problem = problem
        self.field = field


class NotFoundError(InputError):
    """There is no such thing, or none that the caller may see."""


class ConflictError(InputError):
    """The request is well formed, but clashes with what exists."""


class NoSpaceError(ConflictError):
    """No device has room."""


class TooLargeError(InputError):
    """The request is larger than the API accepts."""


class AuthenticationError(InputError):
    """The token is missing, unknown, expired or revoked."""


class TooManyLoginsError(AuthenticationError):
    """The same, from an address that has failed too often of late."""


class ForbiddenError(InputError):
    """The token's role does not allow this."""


class BuildError(NvmeopfError):
    """The data path could not be built."""


class TargetError(NvmeopfError):
    """A target did not start, has died or does not answer."""


class RpcError(TargetError):
    """A target refused a call. `code` is a negative errno or a JSON-RPC error code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code

    @property
    def reason(self) -> str:
        """The message without the method's name."""
        return str(self).partition(": ")[2]


class NodeError(TargetError):
    """We cannot log in to a node, or cannot work there."""


class UnreachableError(NodeError):
    """A node is down or cut off. What it was last asked may or may not have been done."""


class RunError(NvmeopfError):
    """An experiment could not be carried through."""


class DeadlineError(RunError):
    """A measurement took longer than it may."""


class StoreError(NvmeopfError):
    """The state database cannot be opened, read or written."""


class ServerError(NvmeopfError):
    """The REST API cannot be reached, or has failed."""
