#!/usr/bin/python
from ansible.module_utils.basic import AnsibleModule

from ansible.module_utils.nvmeopf_agent import AGENT_OPTION, agent

DOCUMENTATION = """
module: nvmeopf_interface
short_description: Set up a network interface
description: A setting that an earlier run made, and that is no longer listed, is restored.
options:
  address: {type: str, description: An IP address that the interface has.}
  settings: {type: dict, required: true, description: Its mtu or its txqueuelen or both.}
  agent: {type: str, required: true, description: The agent's zip application in Base64.}
"""

if __name__ == "__main__":
    options = {"address": {"type": "str"}, "settings": {"type": "dict", "required": True}}
    module = AnsibleModule(argument_spec={**options, **AGENT_OPTION}, supports_check_mode=True)
    with agent(module) as report:
        from nvmeopf.system.setup.network import set_interface

        set_interface(report, module.params["address"], module.params["settings"])
