#include "target/controller/namespaces.h"

#include <sys/random.h>

#include "target/transport/transport.h"
#include "target/volume/volume.h"

#define BUCKETS 1021

struct record {
	struct opf_namespace namespace;
	struct opf_reservation reservation;
};

struct entry {
	LIST_ENTRY(entry) link;
	const struct spdk_nvmf_subsystem *subsystem;
	struct opf_instance instance; /* All 0 once it has ended. */
	size_t count;
	struct record namespaces[];
};

_Atomic uint64_t opf_namespaces_generation;
static LIST_HEAD(bucket, entry) buckets[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct bucket *bucket_of(const struct spdk_nvmf_subsystem *subsystem)
{
	return &buckets[(uintptr_t)subsystem % BUCKETS];
}

static struct entry *find(const struct spdk_nvmf_subsystem *subsystem)
{
	struct entry *entry;

	LIST_FOREACH(entry, bucket_of(subsystem), link) {
		if (entry->subsystem == subsystem)
			break;
	}
	return entry;
}

enum opf_spread opf_namespaces_spread(struct spdk_nvmf_subsystem *subsystem)
{
	struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem);
	const struct opf_volume *volume = ns ? opf_volume_of(spdk_nvmf_ns_get_bdev(ns)) : NULL;

	return volume && !spdk_nvmf_subsystem_get_next_ns(subsystem, ns) ? volume->spread :
									   OPF_SPREAD_NONE;
}

static void fill(struct record *record, struct spdk_nvmf_ns *ns, bool is_first)
{
	const struct spdk_bdev *bdev = spdk_nvmf_ns_get_bdev(ns);
	const struct opf_volume *volume = opf_volume_of(bdev);

	*record = (struct record){
		.namespace.nsid = spdk_nvmf_ns_get_id(ns),
		.namespace.block_size = spdk_bdev_get_block_size(bdev),
		.namespace.core = volume && is_first ? volume->core : OPF_ANY_CORE,
		.namespace.acwu = spdk_bdev_get_acwu(bdev),
		.namespace.is_volume = volume,
		.namespace.fills_reads = opf_volume_fills_reads(bdev),
	};
	if (volume && volume->entry->reservation)
		record->reservation = *volume->entry->reservation;
}

/* Returns their number. With `namespaces` NULL it only counts. */
static size_t describe(struct spdk_nvmf_subsystem *subsystem, struct record *namespaces)
{
	struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem);
	size_t count = 0;

	for (; ns; ns = spdk_nvmf_subsystem_get_next_ns(subsystem, ns), count++) {
		if (namespaces)
			fill(&namespaces[count], ns, !count);
	}
	return count;
}

/* The ID is random, so that it tells a tenant nothing of the others. */
static struct opf_instance new_instance(void)
{
	struct opf_instance instance = {.began_ns = opf_clock_ns()};

	if (getrandom(&instance.id, sizeof(instance.id), GRND_NONBLOCK) < 0 || !instance.id)
		instance.id = instance.began_ns;
	return instance;
}

void opf_namespaces_refresh(struct spdk_nvmf_subsystem *subsystem)
{
	size_t count = describe(subsystem, NULL);
	struct entry *old, *fresh = NULL;

	if (count && (fresh = malloc(sizeof(*fresh) + count * sizeof(*fresh->namespaces)))) {
		fresh->subsystem = subsystem;
		fresh->count = describe(subsystem, fresh->namespaces);
		fresh->namespaces[0].namespace.spread = opf_namespaces_spread(subsystem);
	}
	pthread_mutex_lock(&lock);
	if ((old = find(subsystem)))
		LIST_REMOVE(old, link);
	if (fresh) {
		fresh->instance = old ? old->instance : new_instance();
		LIST_INSERT_HEAD(bucket_of(subsystem), fresh, link);
	}
	opf_namespaces_generation++;
	pthread_mutex_unlock(&lock);
	free(old);
}

void opf_namespace_look_up(struct opf_namespace_cache *cache,
			   const struct spdk_nvmf_subsystem *subsystem, uint32_t nsid,
			   const uint8_t hostid[16])
{
	const struct entry *entry;

	pthread_mutex_lock(&lock);
	*cache = (struct opf_namespace_cache){.generation = opf_namespaces_generation};
	entry = find(subsystem);
	for (size_t i = 0; entry && i < entry->count; i++) {
		const struct record *record = &entry->namespaces[i];

		if (record->namespace.nsid == nsid) {
			cache->found = record->namespace;
			cache->found.access = opf_reservation_access(&record->reservation, hostid);
		}
	}
	pthread_mutex_unlock(&lock);
}

struct opf_instance opf_namespaces_instance(const struct spdk_nvmf_subsystem *subsystem)
{
	struct opf_instance instance = {0};
	struct entry *entry;

	pthread_mutex_lock(&lock);
	if ((entry = find(subsystem))) {
		if (!entry->instance.id)
			entry->instance = new_instance();
		instance = entry->instance;
	}
	pthread_mutex_unlock(&lock);
	return instance;
}

void opf_namespaces_end_instance(const struct spdk_nvmf_subsystem *subsystem)
{
	struct entry *entry;

	pthread_mutex_lock(&lock);
	if ((entry = find(subsystem)))
		entry->instance = (struct opf_instance){0};
	pthread_mutex_unlock(&lock);
}

struct spdk_nvmf_subsystem *opf_namespaces_subsystem(const char *subnqn)
{
	return opf_reactor.group ?
		       spdk_nvmf_tgt_find_subsystem(opf_reactor.group->transport->tgt, subnqn) :
		       NULL;
}

struct spdk_bdev *opf_namespaces_bdev(const char *subnqn, uint32_t nsid)
{
	struct spdk_nvmf_subsystem *subsystem = opf_namespaces_subsystem(subnqn);
	struct spdk_nvmf_ns *ns = NULL;

	if (subsystem)
		ns = nsid ? spdk_nvmf_subsystem_get_ns(subsystem, nsid) :
			    spdk_nvmf_subsystem_get_first_ns(subsystem);
	return ns ? spdk_nvmf_ns_get_bdev(ns) : NULL;
}
