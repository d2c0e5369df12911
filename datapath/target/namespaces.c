#include "target/namespaces.h"

#include "target/volume.h"

#define BUCKETS 1021

struct entry {
	LIST_ENTRY(entry) link;
	const struct spdk_nvmf_subsystem *subsystem;
	size_t count;
	struct opf_namespace namespaces[];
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

/* Returns their number. With `namespaces` NULL it only counts. */
static size_t describe(struct spdk_nvmf_subsystem *subsystem, struct opf_namespace *namespaces)
{
	struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem);
	size_t count = 0;

	for (; ns; ns = spdk_nvmf_subsystem_get_next_ns(subsystem, ns), count++) {
		const struct spdk_bdev *bdev = spdk_nvmf_ns_get_bdev(ns);

		if (namespaces)
			namespaces[count] = (struct opf_namespace){
				.nsid = spdk_nvmf_ns_get_id(ns),
				.block_size = spdk_bdev_get_block_size(bdev),
				.core = count ? OPF_ANY_CORE : opf_volume_core(bdev, OPF_ANY_CORE),
				.fills_reads = opf_volume_fills_reads(bdev),
			};
	}
	return count;
}

void opf_namespaces_note(struct spdk_nvmf_subsystem *subsystem)
{
	size_t count = describe(subsystem, NULL);
	struct entry *old, *fresh = NULL;

	if (count && (fresh = malloc(sizeof(*fresh) + count * sizeof(*fresh->namespaces)))) {
		fresh->subsystem = subsystem;
		fresh->count = describe(subsystem, fresh->namespaces);
	}
	pthread_mutex_lock(&lock);
	if ((old = find(subsystem)))
		LIST_REMOVE(old, link);
	if (fresh)
		LIST_INSERT_HEAD(bucket_of(subsystem), fresh, link);
	opf_namespaces_generation++;
	pthread_mutex_unlock(&lock);
	free(old);
}

void opf_namespace_look_up(struct opf_namespace_cache *cache,
			   const struct spdk_nvmf_subsystem *subsystem, uint32_t nsid)
{
	const struct entry *entry;

	pthread_mutex_lock(&lock);
	*cache = (struct opf_namespace_cache){.generation = opf_namespaces_generation};
	entry = find(subsystem);
	for (size_t i = 0; entry && i < entry->count; i++) {
		if (entry->namespaces[i].nsid == nsid)
			cache->found = entry->namespaces[i];
	}
	pthread_mutex_unlock(&lock);
}
