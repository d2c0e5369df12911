/* Decides what a Connect must have proved, and what it has yet to. */
#include "spdk/log.h"

#include "target/transport/transport.h"

static uint16_t refuse(const struct opf_link *link, const char *why)
{
	SPDK_WARNLOG("Refusing the host %s of %s: %s\n", link->identity.hostnqn,
		     link->identity.subnqn, why);
	return OPF_SC_CONNECT_HOST;
}

/* Its keys may have been replaced since the handshake. */
static bool has_shaken_hands_as_this_host(const struct opf_link *link)
{
	const struct opf_link_auth *auth = &link->auth;
	const char *subnqn =
		auth->tls_is_for_discovery ? auth->tls_keys->subnqn : link->identity.subnqn;

	return auth->tls_is_for_discovery == opf_link_is_discovery(link) &&
	       auth->tls_keys == opf_keys_find(subnqn, link->identity.hostnqn);
}

static uint16_t check(struct opf_link *link, struct opf_host_keys *keys)
{
	if (keys && keys->tls.length && !link->auth.tls)
		return refuse(link, "it must use TLS");
	if (!keys || !keys->dhchap.host.length)
		return 0;
	if (!opf_link_dhchap_init(link, 1))
		return OPF_SC_INTERNAL;
	opf_link_dhchap_accept(link, keys);
	return 0;
}

/*
 * A host that has keys must prove one of them, whichever it likes. But if some subsystem lets it in
 * without, it is shown those.
 */
static uint16_t check_plain_discovery(struct opf_link *link)
{
	const char *hostnqn = link->identity.hostnqn;
	struct opf_host_keys *keys = NULL;
	size_t count = 0;

	if (!opf_keys_next_of_host(hostnqn, NULL))
		return 0;
	if ((link->auth.discovers_only_open = opf_discovery_has_open_subsystems(hostnqn)))
		return 0;
	while ((keys = opf_keys_next_of_host(hostnqn, keys)))
		count += keys->dhchap.host.length > 0;
	if (!count)
		return refuse(link, "it must use TLS");
	if (!opf_link_dhchap_init(link, count))
		return OPF_SC_INTERNAL;
	while ((keys = opf_keys_next_of_host(hostnqn, keys))) {
		if (keys->dhchap.host.length)
			opf_link_dhchap_accept(link, keys);
	}
	return 0;
}

uint16_t opf_auth_check_connect(struct opf_link *link)
{
	opf_link_dhchap_fini(link);
	link->auth.discovers_only_open = false;
	if (link->auth.tls && !has_shaken_hands_as_this_host(link))
		return refuse(link, "its TLS key is not for those two NQNs");
	if (link->auth.tls)
		return check(link, link->auth.tls_keys);
	if (opf_link_is_discovery(link))
		return check_plain_discovery(link);
	return check(link, opf_keys_find(link->identity.subnqn, link->identity.hostnqn));
}

bool opf_auth_requires_tls(const char *subnqn)
{
	struct opf_host_keys *keys = NULL;

	while ((keys = opf_keys_next_of_subsystem(subnqn, keys)) && !keys->tls.length)
		continue;
	return keys;
}

void opf_auth_fini(struct opf_link *link)
{
	opf_link_dhchap_fini(link);
	opf_keys_release(link->auth.tls_keys);
	opf_tls_free(link->auth.tls);
}
