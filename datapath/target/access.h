/* Who may be connected. SPDK checks a host NQN only at Connect, and an address never. */
#ifndef OPF_ACCESS_H
#define OPF_ACCESS_H

#include "target/transport.h"

/* Whether the tenant that `link->identity` names allows the link's source address. */
bool opf_access_allows_source(const struct opf_link *link);

/* Ends the links to `subnqn` whose source address is no longer allowed. */
void opf_access_check_sources(const char *subnqn);

#endif
