/* A guest's side of its ivshmem device: finding it, and sharing its memory out among processes. */
#ifndef OPF_HOST_IVSHMEM_H
#define OPF_HOST_IVSHMEM_H

#include "core/wire/ivshmem.h"

struct opf_ivshmem {
	int fd; /* The device's memory. */
	uint32_t units;
	struct opf_ivshmem_header *header;
};

/*
 * Opens the device that was made for `subnqn`. Returns 0, -ENODEV if this machine has no ivshmem
 * device, or another negative errno with `why`.
 */
int opf_ivshmem_open(struct opf_ivshmem *device, const char *subnqn, const char **why);
void opf_ivshmem_close(struct opf_ivshmem *device);

/*
 * Locks the first `units` from the unit `from` on that nobody else in this guest has, in place of
 * any that it had locked. Returns where they start, or 0 if there are none. The lock lasts until
 * the device is closed and nothing of it is mapped.
 */
uint32_t opf_ivshmem_lock(const struct opf_ivshmem *device, uint32_t from, uint32_t units);

#endif
