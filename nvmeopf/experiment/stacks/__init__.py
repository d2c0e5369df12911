"""What serves the tenants, by its name in an experiment."""

from nvmeopf.experiment.stacks.base import Stack
from nvmeopf.experiment.stacks.spdk import spdk_target

STACKS: dict[str, Stack] = {"opf": spdk_target, "stock": spdk_target}
