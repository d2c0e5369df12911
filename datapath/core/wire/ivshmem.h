/*
 * The memory of a guest's ivshmem device, from which each of its I/O queues claims a region.
 * docs/reference/protocol.md has the steps.
 */
#ifndef OPF_IVSHMEM_H
#define OPF_IVSHMEM_H

#include "core/wire/nvme.h"
#include "core/wire/region.h"

#define OPF_IVSHMEM_MAGIC UINT64_C(0x316d76692d46506f) /* "oPF-ivm1" */
/* The header takes the first unit, and a region starts at a later one. */
#define OPF_IVSHMEM_UNIT OPF_MIB
#define OPF_IVSHMEM_MIN_SIZE (16 * OPF_MIB)
#define OPF_IVSHMEM_MAX_UNITS 32768
#define OPF_IVSHMEM_MAX_SIZE ((uint64_t)OPF_IVSHMEM_MAX_UNITS * OPF_IVSHMEM_UNIT)

/* The target writes the first three fields once. The guest can change them, so none is trusted. */
struct opf_ivshmem_header {
	uint64_t magic;
	uint64_t pid; /* Of the VM's process, which holds the memory. */
	char subnqn[OPF_NQN_MAX + 1];
	_Atomic uint64_t lock_domain; /* Only the guest uses it. */
	/* For each unit, the key of the offer for which a region is claimed there. */
	_Alignas(OPF_PAGE) uint8_t keys[OPF_IVSHMEM_MAX_UNITS][OPF_SECRET_SIZE];
};
_Static_assert(sizeof(struct opf_ivshmem_header) <= OPF_IVSHMEM_UNIT, "a header");

/*
 * The vendor-specific statuses of OPF_FABRICS_CLAIM. Its dword 10 is the header's `pid`, dword 11
 * the region's first unit, and dword 12 the number of pages in its data area.
 */
enum opf_claim_status {
	OPF_CLAIM_PENDING = 0x700, /* Send the command again. */
	OPF_CLAIM_BUSY,		   /* Another queue still has a part of the region. */
	OPF_CLAIM_POLICY,	   /* The tenant has no ivshmem. */
	OPF_CLAIM_UNPROVEN,	   /* No memory of that process is the tenant's and has the key. */
	OPF_CLAIM_RESOURCES,
};

#endif
