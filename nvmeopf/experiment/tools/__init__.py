"""The programs that make the load, by their name in an experiment."""

from nvmeopf.experiment.tools.base import Tool
from nvmeopf.experiment.tools.load import Load

TOOLS: dict[str, Tool] = {"load": Load()}
