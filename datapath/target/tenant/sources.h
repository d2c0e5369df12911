/* The networks from which a tenant's hosts may connect. */
#ifndef OPF_SOURCES_H
#define OPF_SOURCES_H

#include <netinet/in.h>

#include "core/util.h"

#define OPF_MAX_SOURCES 32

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
bool opf_sources_admit(const struct opf_sources *sources, const struct sockaddr_storage *peer);

#endif
