/* The networks from which a tenant's hosts may connect. SPDK itself never checks an address. */
#ifndef OPF_ACCESS_H
#define OPF_ACCESS_H

#include <netinet/in.h>

#include "core/util.h"

#define OPF_MAX_SOURCES 32

struct opf_link;
struct opf_tenant_copies;

struct opf_source {
	char text[INET6_ADDRSTRLEN + sizeof("/128")];
	sa_family_t family;
	uint8_t bits, address[16];
};

/* An empty list admits every address. */
struct opf_sources {
	size_t count;
	struct opf_source items[OPF_MAX_SOURCES];
};

/* Reads ADDRESS or ADDRESS/BITS, of IPv4 or IPv6. False if `text` is neither. */
bool opf_source_parse(struct opf_source *source, const char *text);
/* On the main core: whether the tenant that `link->identity` names allows its source address. */
bool opf_access_allows_source(const struct opf_link *link);
/* Ends this core's links from an address that one subsystem's `entries` no longer allow. */
void opf_access_check_sources(const struct opf_tenant_copies *entries);

#endif
