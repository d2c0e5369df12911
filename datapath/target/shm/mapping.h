/*
 * The target's mapping of a region, which a reactor can use without a page fault.
 *
 * A host could make a fault last long: it could punch a hole in the region, or have a page swapped
 * out. So a reactor touches only pages that the tenant's pager has brought in. A pager is a thread
 * that does all that may wait for the host. It seals the memory against holes, locks it against
 * swapping, brings pages in, and unmaps it. Each tenant has its own, so a host delays no other.
 *
 * Only the reactor that has made a mapping may call these. None of them waits for the pager.
 */
#ifndef OPF_MAPPING_H
#define OPF_MAPPING_H

#include "target/shm/guest_memory.h"

struct opf_mapping;

enum opf_mapping_state {
	OPF_MAPPING_UNSEALED, /* Nothing was paged in yet. */
	OPF_MAPPING_PAGING,   /* The pager has it. Nothing more may be asked for. */
	OPF_MAPPING_READY,    /* All that was asked for may be touched. */
	OPF_MAPPING_REFUSED,  /* It cannot be sealed, or its claim fails. Nothing may be touched. */
};

/* Makes `size` bytes of new memory. Returns NULL if resources are short. */
struct opf_mapping *opf_mapping_create(uint64_t tenant_id, size_t size);
/*
 * Has the pager map `size` bytes of a guest's memory, and bring in the first `rings_size`. That
 * memory cannot be sealed against holes. Returns NULL if resources are short.
 */
struct opf_mapping *opf_mapping_claim(uint64_t tenant_id, size_t size, size_t rings_size,
				      const struct opf_claim *claim);
/* What has become of the claim, once the pager has first let go of the mapping. */
const struct opf_claim *opf_mapping_outcome(const struct opf_mapping *mapping);
void opf_mapping_free(struct opf_mapping *mapping);

uint8_t *opf_mapping_base(const struct opf_mapping *mapping);
/* The descriptor for the host. The mapping closes it once it is sealed. */
int opf_mapping_fd(const struct opf_mapping *mapping);
enum opf_mapping_state opf_mapping_state(const struct opf_mapping *mapping);

/*
 * Returns whether those bytes, of which there is at least one, were asked for before. If not,
 * opf_mapping_page_in() must follow, and the caller then asks again.
 */
bool opf_mapping_ask(struct opf_mapping *mapping, size_t offset, size_t length);
/* The first call also seals the memory, after which the host cannot map it for writing. */
void opf_mapping_page_in(struct opf_mapping *mapping);

#endif
