#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_drives
short_description: Bind NVMe drives for SPDK, and give back those that are no longer listed
description: It binds none if one is in use, shares its IOMMU group, or has other data.
options:
  drives: {type: dict, required: true, description: Each drive's name by its PCI address.}
  take: {type: list, elements: str, default: [], description: Names to bind despite other data.}
  assume_stopped: {type: bool, default: false, description: In check mode ignore running targets.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {
        "drives": {"type": "dict", "required": True},
        "take": {"type": "list", "elements": "str", "default": []},
        "assume_stopped": {"type": "bool", "default": False},
    }
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.binding import bind

        given = module.params
        bind(report, given["drives"], given["take"], given["assume_stopped"])
