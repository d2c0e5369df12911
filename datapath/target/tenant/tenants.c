#include "target/tenant/tenants.h"

#include "spdk/stdinc.h"

#include "target/thread/stall.h"

const char *const opf_class_names[2] = {
	[OPF_CLASS_THROUGHPUT] = "throughput",
	[OPF_CLASS_LATENCY] = "latency",
};
static TAILQ_HEAD(, opf_tenant_entry) entries = TAILQ_HEAD_INITIALIZER(entries);
static uint64_t last_id;

struct opf_tenant_entry *opf_tenants_find(const char *subnqn, const char *hostnqn)
{
	struct opf_tenant_entry *entry;

	TAILQ_FOREACH(entry, &entries, link) {
		if (strcmp(entry->subnqn, subnqn) == 0 && strcmp(entry->hostnqn, hostnqn) == 0)
			break;
	}
	return entry;
}

struct opf_tenant_entry *opf_tenants_get(const char *subnqn, const char *hostnqn)
{
	struct opf_tenant_entry *entry = opf_tenants_find(subnqn, hostnqn);

	if (entry || !(entry = calloc(1, sizeof(*entry))))
		return entry;
	if (!(entry->totals = calloc(1, sizeof(*entry->totals)))) {
		free(entry);
		return NULL;
	}
	entry->totals->references = 1;
	opf_stalls_enable();
	entry->id = ++last_id;
	snprintf(entry->subnqn, sizeof(entry->subnqn), "%s", subnqn);
	snprintf(entry->hostnqn, sizeof(entry->hostnqn), "%s", hostnqn);
	entry->policy = (struct opf_policy){
		.class = OPF_CLASS_THROUGHPUT,
		.window = OPF_DEFAULT_WINDOW,
		.weight = 1,
		.latency_budget = opf_default_latency_budget(OPF_CLASS_THROUGHPUT),
	};
	TAILQ_INSERT_TAIL(&entries, entry, link);
	return entry;
}

void opf_tenants_delete(struct opf_tenant_entry *entry)
{
	TAILQ_REMOVE(&entries, entry, link);
	opf_ivshmem_server_set(&entry->ivshmem_server, entry->subnqn, 0);
	opf_tenant_totals_release(entry->totals);
	free(entry);
}

static bool matches(const struct opf_tenant_entry *entry, const char *subnqn, uint64_t after)
{
	return entry->id > after && (!subnqn || strcmp(entry->subnqn, subnqn) == 0);
}

struct opf_tenant_copies *opf_tenants_copy(const char *subnqn, uint64_t after, size_t limit)
{
	const struct opf_tenant_entry *entry;
	struct opf_tenant_copies *copies;
	size_t count = 0;

	TAILQ_FOREACH(entry, &entries, link)
		count += count < limit && matches(entry, subnqn, after);
	copies = malloc(sizeof(*copies) + count * sizeof(*entry));
	if (!copies)
		return NULL;
	copies->count = 0;
	TAILQ_FOREACH(entry, &entries, link) {
		if (copies->count < count && matches(entry, subnqn, after))
			copies->items[copies->count++] = *entry;
	}
	return copies;
}
