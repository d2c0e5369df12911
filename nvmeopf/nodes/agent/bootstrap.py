"""The first code that a node runs. It imports the modules that came with it, and serves calls.

An old Python must get as far as saying that it is too old.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Put here by the command that runs this file: each module's source by its name.
SOURCES: "dict[str, str]" = globals().get("SOURCES", {})


class _Importer:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in SOURCES:
            return None
        return ModuleSpec(name, self, is_package=not SOURCES[name])  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(SOURCES[module.__name__], module.__name__, "exec"), module.__dict__)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("its python3 is " + sys.version.split()[0] + ", and 3.10 or later is needed")
    sys.meta_path.insert(0, _Importer())
    from nvmeopf.nodes.agent.server import serve

    serve()
