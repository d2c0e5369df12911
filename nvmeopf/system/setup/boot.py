"""What nvmeopf-node.service runs: it sets the hugepages, the drives and the interface again."""

import sys

from nvmeopf.errors import NvmeopfError
from nvmeopf.system.setup import binding, hugepages, network
from nvmeopf.system.setup.records import TaskReport


def main() -> None:
    report, problems = TaskReport(), []
    for restore in (hugepages.reserve_at_boot, binding.bind_at_boot, network.set_interface_at_boot):
        try:
            restore(report)
        except (NvmeopfError, OSError) as error:
            problems.append(str(error))
    for line in report.changes + report.notes:
        print(line)
    sys.exit("\n".join(problems) or 0)
