/*
 * Restores a target that has started again, from a folder of saved RPCs (docs/reference/rpc.md). A
 * thread makes those calls on the target's own socket.
 */
#ifndef OPF_RESTORE_H
#define OPF_RESTORE_H

#include <stdatomic.h>
#include <stdbool.h>

extern atomic_bool opf_is_restoring;

/* Call the first before the socket exists, and the second once it does. `folder` may be NULL. */
void opf_restore_prepare(const char *folder);
void opf_restore_start(const char *socket);

#endif
