/*
 * A pool as the volume of host/files/files.h. Whatever links volume.c leaves out that library's own
 * disk.c and settings.c. A process has one pool at a time.
 */
#ifndef OPF_POOL_VOLUME_H
#define OPF_POOL_VOLUME_H

#include "host/pool/pool.h"

/*
 * Opens the pool, and gives it a file table if it has none. opf_files_finish() closes it. Without
 * this call, the library's first one opens the pool whose file the variable OPF_POOL names.
 */
int opf_files_open_pool(const char *path, struct opf_pool **pool, char why[OPF_POOL_WHY_SIZE]);

#endif
