/*
 * A tenant's ivshmem server: a Unix socket on which each QEMU that connects gets new memory for its
 * device. The target keeps nothing of that memory. So it goes with the VM, and outlives the target.
 *
 * Call these on the main core.
 */
#ifndef OPF_IVSHMEM_SERVER_H
#define OPF_IVSHMEM_SERVER_H

#include <limits.h>

#include "core/wire/ivshmem.h"

/* The memory's name is this and its tenant's subsystem NQN. Nobody can rename it. */
#define OPF_IVSHMEM_NAME "nvmeopf-ivshmem:"

struct opf_ivshmem_server;

/*
 * Starts the server, changes the size of what it hands out, or stops it if `size` is 0. If it
 * cannot start, it logs why and `*server` stays NULL.
 */
void opf_ivshmem_server_set(struct opf_ivshmem_server **server, const char *subnqn, uint64_t size);
/* Of a server that has started. It is the same on each target of the machine, at each start. */
void opf_ivshmem_server_path(const char *subnqn, char path[PATH_MAX]);

#endif
