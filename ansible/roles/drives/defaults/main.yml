---
# Each drive's name by its PCI address. A container cannot bind any.
drives_wanted: "{{ cluster_node.drives if node.can_write_sys else {} }}"
# The MiB to reserve near each drive. nvmeopf_hugepages is shared out equally among them.
drives_hugepages: >-
  {{ {} if not drives_wanted or settings.hugepages == 0
     else cluster_node.hugepages if settings.hugepages is none
     else dict(drives_wanted | product([(settings.hugepages / 2**20 / drives_wanted | length)
                                        | round(method='ceil') | int])) }}
drives_assume_stopped: false
