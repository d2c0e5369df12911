"""A cluster file as the inventory."""

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin

from ansible import template
from nvmeopf.cluster.file import read_cluster
from nvmeopf.deploy.inventory import GROUP, hosts
from nvmeopf.errors import NvmeopfError

DOCUMENTATION = """
name: cluster_file
short_description: The nodes of an nvmeopf cluster file
description: Puts each node in the group nvmeopf_nodes, with what it is for in cluster_node.
"""


def _as_text(value: Any) -> Any:
    """Before 2.19, Ansible evaluates any text that is not marked."""
    if hasattr(template, "trust_as_template"):
        return value
    from ansible.utils.unsafe_proxy import wrap_var

    return wrap_var(value)


class InventoryModule(BaseInventoryPlugin):
    NAME = "cluster_file"

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        try:
            cluster = read_cluster(Path(path))
            with cluster.naming_lines():
                found = hosts(cluster.spec)
        except NvmeopfError as error:
            raise AnsibleParserError(str(error)) from None
        inventory.add_group(GROUP)
        for host, variables in found.items():
            inventory.add_host(host, GROUP)
            for name, value in variables.items():
                inventory.set_variable(host, name, _as_text(value))
