/* Finds out whether a bdev holds nothing, by reading all of it. */
#ifndef OPF_BLANK_H
#define OPF_BLANK_H

#include <stdbool.h>
#include <stdint.h>

/* `blank` only if every byte was read, and was zero. */
typedef void (*opf_blank_fn)(void *argument, bool blank);

/* Stops reading after `seconds`. Returns 0, and then `done` fires once; or a negative errno. */
int opf_blank_check(const char *name, uint32_t seconds, opf_blank_fn done, void *argument);

#endif
