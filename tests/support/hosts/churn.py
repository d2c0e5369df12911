"""Eight users who create, use, grow and delete tenants at once."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from nvmeopf import NewTenant, TenantChange
from nvmeopf.units import MIB
from tests.support.home import address_of
from tests.support.hosts.libopf import Host
from tests.support.hosts.rawhost import BLOCK


def churn(clients, rounds):
    def work(index):
        client = clients[index % len(clients)]
        for number in range(rounds):
            new = NewTenant(name=f"c{index}", tenant_class="latency", size=(number + 1) * MIB)
            with closing(Host(**address_of(client.tenants.create(new)))) as host:
                assert host.read(0, BLOCK) == bytes(BLOCK)
                host.write(0, os.urandom(BLOCK))
                client.tenants.update(new.name, TenantChange(size=new.size + MIB, weight=3))
                client.tenants.delete(new.name)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
