---
# A cluster file is the inventory. ansible-lint checks the playbooks against this one.
nodes:
  store1: {ssh: ops@store1.example.org, address: 192.0.2.10, api: true}
  host1: {ssh: ops@host1.example.org, address: 192.0.2.20}
targets:
  flash:
    node: store1
    devices:
      ssd0: {kind: nvme, pci: "0000:5e:00.0"}
