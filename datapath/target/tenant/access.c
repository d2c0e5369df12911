#include "target/tenant/access.h"

#include <arpa/inet.h>
#include <string.h>

#include "spdk/string.h"

#include "target/tenant/tenants.h"
#include "target/transport/transport.h"

bool opf_source_parse(struct opf_source *source, const char *text)
{
	char address[sizeof(source->text)], *slash;
	long most, bits;

	if (strlen(text) >= sizeof(address))
		return false;
	strcpy(source->text, text);
	strcpy(address, text);
	source->family = strchr(text, ':') ? AF_INET6 : AF_INET;
	bits = most = source->family == AF_INET6 ? 128 : 32;
	if ((slash = strchr(address, '/'))) {
		*slash = 0;
		bits = isdigit((unsigned char)slash[1]) ? spdk_strtol(slash + 1, 10) : -1;
	}
	source->bits = bits;
	return bits >= 0 && bits <= most &&
	       inet_pton(source->family, address, source->address) == 1;
}

static bool contains(const struct opf_source *source, const struct sockaddr_storage *peer)
{
	const uint8_t *address =
		peer->ss_family == AF_INET6 ?
			((const struct sockaddr_in6 *)peer)->sin6_addr.s6_addr :
			(const uint8_t *)&((const struct sockaddr_in *)peer)->sin_addr;
	unsigned whole = source->bits / 8, rest = source->bits % 8;

	return peer->ss_family == source->family && memcmp(address, source->address, whole) == 0 &&
	       (!rest || (address[whole] ^ source->address[whole]) >> (8 - rest) == 0);
}

static bool admits(const struct opf_sources *sources, const struct sockaddr_storage *peer)
{
	for (size_t i = 0; i < sources->count; i++) {
		if (contains(&sources->items[i], peer))
			return true;
	}
	return !sources->count;
}

bool opf_access_allows_source(const struct opf_link *link)
{
	const struct opf_connect_data *identity = &link->identity;
	const struct opf_tenant_entry *entry =
		opf_tenants_find(identity->subnqn, identity->hostnqn) ?:
			opf_tenants_find(identity->subnqn, "");

	return !entry || admits(&entry->sources, &link->peer);
}

static const struct opf_tenant_entry *find_copy(const struct opf_tenant_copies *entries,
						const char *hostnqn)
{
	for (size_t i = 0; i < entries->count; i++) {
		if (strcmp(entries->items[i].hostnqn, hostnqn) == 0)
			return &entries->items[i];
	}
	return NULL;
}

void opf_access_check_sources(const struct opf_tenant_copies *entries)
{
	const struct opf_tenant_entry *entry;
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		if (!opf_link_is_to(link, entries->items[0].subnqn))
			continue;
		entry = find_copy(entries, link->identity.hostnqn) ?: find_copy(entries, "");
		if (entry && !admits(&entry->sources, &link->peer))
			opf_link_end(link, "its address is no longer allowed");
	}
}
