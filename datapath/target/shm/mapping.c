#include "target/shm/mapping.h"

#include <sys/sysinfo.h>

#include "spdk/log.h"
#include "spdk/string.h"

#include "core/wire/region.h"
#include "target/thread/worker.h"
#include "target/transport/queue_limits.h"

/* Memory is paged in by chunks of this size, and by so many of them at a time. */
#define CHUNK (64 * OPF_KIB)
#define MAX_WANTED 512
#define UNMAP_STEP_CHUNKS 32
#define UNMAP_PAUSE_US 50
/* Each takes a descriptor. This also bounds what piles up if a host makes its pager wait. */
#define MAX_UNSEALED 128

enum {
	JOB_PAGE_IN = 1 << 0,
	JOB_FREE = 1 << 1,
};

/* Its thread ends with its last mapping, and touches it no more. The reactor then frees it. */
struct pager {
	uint64_t tenant_id;
	atomic_uint mappings, unsealed;
	struct opf_work_queue queue; /* The mappings that have jobs. */
	sem_t wake;
	LIST_ENTRY(pager) link;
};

struct opf_mapping {
	struct pager *pager;
	uint8_t *base;
	size_t size;
	atomic_uint jobs;

	/* These are the pager's while there are jobs, and otherwise the reactor's. */
	struct opf_work work;
	int fd; /* -1 for a guest's memory. */
	struct opf_claim claim;
	enum opf_mapping_state state;
	unsigned wanted_count;
	size_t wanted[MAX_WANTED];

	bool asked[]; /* For each chunk. */
};

static __thread LIST_HEAD(, pager) pagers;

/* The pager's thread */

/*
 * Of all seals, only those against writing forbid holes, and a lock does not. This one leaves the
 * mappings that exist writable. Linux before 5.1 does not know it, and says EINVAL.
 */
static void seal(struct opf_mapping *mapping)
{
	bool sealed = fcntl(mapping->fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) == 0 ||
		      errno == EINVAL;

	mapping->state = sealed ? OPF_MAPPING_READY : OPF_MAPPING_REFUSED;
	close(mapping->fd);
	mapping->pager->unsealed--;
}

static void map_claimed(struct opf_mapping *mapping)
{
	mapping->base = opf_guest_memory_map(&mapping->claim, mapping->size);
	mapping->state = mapping->base ? OPF_MAPPING_READY : OPF_MAPPING_REFUSED;
	mapping->pager->unsealed--;
}

/* It takes no memory yet, but all of it counts against RLIMIT_MEMLOCK. */
static void lock(const struct opf_mapping *mapping)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	struct sysinfo machine;

	if (mlock2(mapping->base, mapping->size, MLOCK_ONFAULT) && sysinfo(&machine) == 0 &&
	    machine.totalswap && !atomic_flag_test_and_set(&warned))
		SPDK_WARNLOG("Cannot lock shared memory (%s), so I/O may wait for swap. "
			     "Raise the target's memlock limit\n",
			     spdk_strerror(errno));
}

/* A read is enough to allocate a page of shared memory, and to map it for writing too. */
static void touch(const struct opf_mapping *mapping, size_t chunk)
{
	size_t end = opf_min((chunk + 1) * CHUNK, mapping->size);

	for (size_t at = chunk * CHUNK; at < end; at += OPF_PAGE)
		(void)((const volatile uint8_t *)mapping->base)[at];
}

static void page_in(struct opf_mapping *mapping)
{
	if (mapping->state == OPF_MAPPING_UNSEALED) {
		if (mapping->fd < 0)
			map_claimed(mapping);
		else
			seal(mapping);
		if (mapping->state == OPF_MAPPING_REFUSED)
			return;
		lock(mapping);
	}
	while (mapping->wanted_count)
		touch(mapping, mapping->wanted[--mapping->wanted_count]);
}

/*
 * munmap() holds a lock that the reactors need too, so each call gets only a few chunks that were
 * used. Without the pause, the next call would take the lock again before a waiting reactor woke.
 */
static void unmap_in_steps(const struct opf_mapping *mapping)
{
	size_t start = 0, used = 0;

	for (size_t end = CHUNK; end < mapping->size; end += CHUNK) {
		used += mapping->asked[end / CHUNK - 1];
		if (used < UNMAP_STEP_CHUNKS)
			continue;
		munmap(mapping->base + start, end - start);
		usleep(UNMAP_PAUSE_US);
		start = end;
		used = 0;
	}
	munmap(mapping->base + start, mapping->size - start);
}

/* Returns whether its pager has other mappings. */
static bool release(struct opf_mapping *mapping)
{
	struct pager *pager = mapping->pager;

	/* Sealing waits for any hole that is being punched, which munmap() must not wait for. */
	if (mapping->state == OPF_MAPPING_UNSEALED && mapping->fd >= 0)
		seal(mapping);
	else if (mapping->state == OPF_MAPPING_UNSEALED)
		pager->unsealed--;
	if (mapping->base)
		unmap_in_steps(mapping);
	if (mapping->claim.vm >= 0)
		close(mapping->claim.vm);
	free(mapping);
	return --pager->mappings;
}

static void *run_pager(void *argument)
{
	struct pager *pager = argument;

	for (;;) {
		struct opf_work *work, *next;

		sem_wait(&pager->wake);
		for (work = opf_work_take_all(&pager->queue); work; work = next) {
			struct opf_mapping *mapping =
				opf_container_of(work, struct opf_mapping, work);

			next = work->next;
			if (mapping->jobs == JOB_PAGE_IN)
				page_in(mapping);
			if (atomic_fetch_and(&mapping->jobs, JOB_FREE) & JOB_FREE &&
			    !release(mapping))
				return NULL;
		}
	}
}

/* The reactor */

static void pager_free(struct pager *pager)
{
	sem_destroy(&pager->wake);
	free(pager);
}

static struct pager *pager_start(uint64_t tenant_id)
{
	struct pager *pager = malloc(sizeof(*pager));
	pthread_t thread;

	if (!pager)
		return NULL;
	*pager = (struct pager){.tenant_id = tenant_id, .mappings = 1};
	sem_init(&pager->wake, 0, 0);
	if (opf_worker_start(&thread, run_pager, pager)) {
		pager_free(pager);
		return NULL;
	}
	pthread_detach(thread);
	LIST_INSERT_HEAD(&pagers, pager, link);
	return pager;
}

/* Counts one more mapping, unless the thread has ended. */
static bool pager_hold(struct pager *pager)
{
	unsigned count = pager->mappings;

	while (count && !atomic_compare_exchange_weak(&pager->mappings, &count, count + 1))
		continue;
	return count;
}

/* The tenant's pager, with one more mapping counted. NULL if it can have no more. */
static struct pager *pager_acquire(uint64_t tenant_id)
{
	struct pager *pager, *next;

	LIST_FOREACH_SAFE(pager, &pagers, link, next) {
		if (pager->tenant_id == tenant_id && pager->unsealed == MAX_UNSEALED)
			return NULL;
		if (pager->tenant_id == tenant_id && pager_hold(pager))
			return pager;
		if (!pager->mappings) {
			LIST_REMOVE(pager, link);
			pager_free(pager);
		}
	}
	return pager_start(tenant_id);
}

static void add_job(struct opf_mapping *mapping, unsigned job)
{
	struct pager *pager = mapping->pager;

	/* If the pager has it already, it sees the new job when it ends the old one. */
	if (atomic_fetch_or(&mapping->jobs, job))
		return;
	opf_work_push(&pager->queue, &mapping->work);
	sem_post(&pager->wake);
}

/*
 * The memory has no name, and its size is sealed. If a host could shrink it, touching it would kill
 * the target. None of these calls takes longer for a larger size.
 */
static bool map_new_memory(struct opf_mapping *mapping)
{
	int fd = mapping->fd = memfd_create("nvmeopf-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *base;

	if (fd < 0 || opf_descriptor_is_reserved(fd) || ftruncate(fd, mapping->size) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
		return false;
	base = mmap(NULL, mapping->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (base == MAP_FAILED)
		return false;
	madvise(base, mapping->size, MADV_DONTDUMP);
	mapping->base = base;
	return true;
}

/* NULL if resources are short. */
static struct opf_mapping *mapping_new(uint64_t tenant_id, size_t size)
{
	struct opf_mapping *mapping = calloc(1, sizeof(*mapping) + size / CHUNK + 1);

	if (!mapping || !(mapping->pager = pager_acquire(tenant_id))) {
		free(mapping);
		return NULL;
	}
	mapping->pager->unsealed++;
	mapping->size = size;
	mapping->fd = mapping->claim.vm = -1;
	return mapping;
}

struct opf_mapping *opf_mapping_create(uint64_t tenant_id, size_t size)
{
	struct opf_mapping *mapping = mapping_new(tenant_id, size);

	if (!mapping || map_new_memory(mapping))
		return mapping;
	opf_mapping_free(mapping);
	return NULL;
}

struct opf_mapping *opf_mapping_claim(uint64_t tenant_id, size_t size, size_t rings_size,
				      const struct opf_claim *claim)
{
	struct opf_mapping *mapping = mapping_new(tenant_id, size);

	if (!mapping)
		return NULL;
	mapping->claim = *claim;
	mapping->claim.vm = -1;
	opf_mapping_ask(mapping, 0, rings_size);
	opf_mapping_page_in(mapping);
	return mapping;
}

const struct opf_claim *opf_mapping_outcome(const struct opf_mapping *mapping)
{
	return &mapping->claim;
}

void opf_mapping_free(struct opf_mapping *mapping)
{
	add_job(mapping, JOB_FREE);
}

uint8_t *opf_mapping_base(const struct opf_mapping *mapping)
{
	return mapping->base;
}

int opf_mapping_fd(const struct opf_mapping *mapping)
{
	return mapping->fd;
}

enum opf_mapping_state opf_mapping_state(const struct opf_mapping *mapping)
{
	return mapping->jobs ? OPF_MAPPING_PAGING : mapping->state;
}

bool opf_mapping_ask(struct opf_mapping *mapping, size_t offset, size_t length)
{
	bool asked_before = true;

	for (size_t chunk = offset / CHUNK; chunk <= (offset + length - 1) / CHUNK; chunk++) {
		if (mapping->asked[chunk])
			continue;
		if (mapping->wanted_count == MAX_WANTED)
			return false;
		mapping->wanted[mapping->wanted_count++] = chunk;
		mapping->asked[chunk] = true;
		asked_before = false;
	}
	return asked_before;
}

void opf_mapping_page_in(struct opf_mapping *mapping)
{
	add_job(mapping, JOB_PAGE_IN);
}
