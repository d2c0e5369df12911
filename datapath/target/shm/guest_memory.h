/* Finds and maps the region that a guest claims. It blocks, so it is for a pager. */
#ifndef OPF_GUEST_MEMORY_H
#define OPF_GUEST_MEMORY_H

#include <sys/types.h>

#include "core/wire/ivshmem.h"

struct opf_claim {
	/* These come from the guest. */
	pid_t pid;
	uint32_t unit;
	/* These come from its connection. */
	char subnqn[OPF_NQN_MAX + 1];
	uint8_t key[OPF_SECRET_SIZE];

	uint16_t status; /* 0, or why it is refused. */
	/* A pidfd, which is readable once the VM has ended. -1 if refused, or before Linux 5.3. */
	int vm;
};

/*
 * Maps `size` bytes, which no other queue of any target can get until they are unmapped. Returns
 * NULL if the claim is refused.
 */
uint8_t *opf_guest_memory_map(struct opf_claim *claim, size_t size);

#endif
