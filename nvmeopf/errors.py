"""Every error that nvmeopf raises on purpose. Each message is fit to show a user."""


class NvmeopfError(Exception):
    """The base of all the others."""


class InputError(NvmeopfError):
    """A file, name or value that the user gave is wrong. Nothing was changed."""


class BuildError(NvmeopfError):
    """The data path could not be built."""


class TargetError(NvmeopfError):
    """A target did not start, has died or does not answer."""


class RpcError(TargetError):
    """A target refused a call. `code` is a negative errno or a JSON-RPC error code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class RunError(NvmeopfError):
    """An experiment could not be carried through."""
