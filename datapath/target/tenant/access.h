/* Who may be connected. SPDK checks a host NQN only at Connect, and an address never. */
#ifndef OPF_ACCESS_H
#define OPF_ACCESS_H

#include "target/tenant/tenants.h"
#include "target/transport/transport.h"

/* On the main core: whether the tenant that `link->identity` names allows its source address. */
bool opf_access_allows_source(const struct opf_link *link);

/* Ends this core's links from an address that one subsystem's `entries` no longer allow. */
void opf_access_check_sources(const struct opf_tenant_copies *entries);

#endif
