#ifndef OPF_FILETABLE_PRIVATE_H
#define OPF_FILETABLE_PRIVATE_H

#include "core/format/filetable.h"

/* Every entry's runs in the order of the volume, with room for one more. NULL without memory. */
struct opf_chunks *opf_filetable_runs(const struct opf_filetable *table, size_t *count);

#endif
