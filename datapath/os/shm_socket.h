/* The Unix sockets on which a target hands out shared memory: to a host, or to QEMU. */
#ifndef OPF_SHM_SOCKET_H
#define OPF_SHM_SOCKET_H

#include <inttypes.h>

#include "core/wire/region.h"

#define OPF_SHM_SOCKET_NAME "nvmeopf-%016" PRIx64 ".sock"

/* A `folder` of NULL stands for the network namespace's abstract sockets. */

/* Each returns a socket that does not block, or a negative errno. */
int opf_shm_socket_listen(const char *folder, uint64_t id);
int opf_shm_socket_connect(const char *folder, uint64_t id);

void opf_shm_socket_remove(const char *folder, uint64_t id);
/* Removes it unless somebody listens on it. */
void opf_shm_socket_remove_if_stale(const char *folder, uint64_t id);
/* Removes the sockets that killed targets have left. */
void opf_shm_socket_remove_stale(const char *folder);

/* `fd` goes along unless it is negative. Returns whether all was sent. */
bool opf_shm_socket_send(int socket, const void *bytes, size_t length, int fd);
/* Returns 0 or a negative errno. Unless `fd` is NULL it takes a descriptor, or -1 if none came. */
int opf_shm_socket_receive(int socket, uint8_t secret[OPF_SECRET_SIZE], int *fd);
/* Takes the same time wherever they differ. */
bool opf_secrets_match(const uint8_t a[OPF_SECRET_SIZE], const uint8_t b[OPF_SECRET_SIZE]);

#endif
