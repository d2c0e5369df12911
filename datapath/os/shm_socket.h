/*
 * The Unix socket on which a target hands a host its shared-memory region. The connection then
 * stays open: a byte on it is a doorbell, and its end shows that the peer has gone.
 */
#ifndef OPF_SHM_SOCKET_H
#define OPF_SHM_SOCKET_H

#include "core/wire/region.h"

/* A `folder` of NULL stands for the network namespace's abstract sockets. */

/* Each returns a socket that does not block, or a negative errno. */
int opf_shm_socket_listen(const char *folder, uint64_t id);
int opf_shm_socket_connect(const char *folder, uint64_t id);

void opf_shm_socket_remove(const char *folder, uint64_t id);
/* Removes the sockets that killed targets have left. */
void opf_shm_socket_remove_stale(const char *folder);

/* `fd` goes along unless it is negative. Returns whether all was sent. */
bool opf_shm_socket_send(int socket, const uint8_t secret[OPF_SECRET_SIZE], int fd);
/* Returns 0 or a negative errno. Unless `fd` is NULL it takes a descriptor, or -1 if none came. */
int opf_shm_socket_receive(int socket, uint8_t secret[OPF_SECRET_SIZE], int *fd);
/* Takes the same time wherever they differ. */
bool opf_secrets_match(const uint8_t a[OPF_SECRET_SIZE], const uint8_t b[OPF_SECRET_SIZE]);

void opf_doorbell_ring(int socket);
/* Returns false if the peer has gone. */
bool opf_doorbell_clear(int socket);

#endif
