/*
 * The discovery log of a host that has keys for some subsystems, and has proved none. It lists the
 * host's other subsystems, which nvme-cli could otherwise not find: it gives discovery no
 * DH-HMAC-CHAP key. SPDK writes the log of every other host. All this runs on the main core.
 */
#include "core/crc32c.h"
#include "target/transport/transport.h"

static bool is_open_to(struct spdk_nvmf_subsystem *subsystem, const char *hostnqn)
{
	return spdk_nvmf_subsystem_get_type(subsystem) == SPDK_NVMF_SUBTYPE_NVME &&
	       spdk_nvmf_subsystem_host_allowed(subsystem, hostnqn) &&
	       !opf_keys_find(spdk_nvmf_subsystem_get_nqn(subsystem), hostnqn);
}

static void describe(struct spdk_nvmf_subsystem *subsystem, const struct spdk_nvme_transport_id *at,
		     struct spdk_nvmf_discovery_log_page_entry *entry)
{
	entry->subtype = SPDK_NVMF_SUBTYPE_NVME;
	entry->cntlid = UINT16_MAX;
	entry->asqsz = opf_reactor.group->transport->opts.max_aq_depth;
	strcpy((char *)entry->subnqn, spdk_nvmf_subsystem_get_nqn(subsystem));
	opf_listener_describe(at, entry);
}

/* Returns the number of entries. With `entries` NULL it only counts. */
static size_t list(const char *hostnqn, struct spdk_nvmf_discovery_log_page_entry *entries)
{
	struct spdk_nvmf_subsystem *subsystem =
		spdk_nvmf_subsystem_get_first(opf_reactor.group->transport->tgt);
	struct spdk_nvmf_subsystem_listener *at;
	size_t count = 0;

	for (; subsystem; subsystem = spdk_nvmf_subsystem_get_next(subsystem)) {
		if (!is_open_to(subsystem, hostnqn))
			continue;
		for (at = spdk_nvmf_subsystem_get_first_listener(subsystem); at;
		     at = spdk_nvmf_subsystem_get_next_listener(subsystem, at), count++) {
			if (entries)
				describe(subsystem, spdk_nvmf_subsystem_listener_get_trid(at),
					 &entries[count]);
		}
	}
	return count;
}

bool opf_discovery_has_open_subsystems(const char *hostnqn)
{
	return list(hostnqn, NULL);
}

uint16_t opf_discovery_read_open_log(const struct opf_link *link, struct opf_request *req)
{
	const char *hostnqn = link->identity.hostnqn;
	struct spdk_nvmf_discovery_log_page *page;
	size_t size = list(hostnqn, NULL) * sizeof(*page->entries);

	if (!(page = calloc(1, sizeof(*page) + size)))
		return OPF_SC_INTERNAL;
	page->numrec = list(hostnqn, page->entries);
	/* A host reads the page in parts, and starts over if this has changed meanwhile. */
	page->genctr = opf_crc32c(page->entries, size);
	opf_admin_copy_log(req, page, sizeof(*page) + size);
	free(page);
	return 0;
}
