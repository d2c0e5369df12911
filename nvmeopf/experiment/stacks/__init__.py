"""What serves the tenants, by its name in an experiment."""

from nvmeopf.experiment.stacks.base import Stack
from nvmeopf.experiment.stacks.linux import kernel_target, no_fabric
from nvmeopf.experiment.stacks.mounted import mounted_folder
from nvmeopf.experiment.stacks.spdk import spdk_target

STACKS: dict[str, Stack] = {
    "opf": spdk_target,
    "stock": spdk_target,
    "kernel": kernel_target,
    "local": no_fabric,
    "mounted": mounted_folder,
}
