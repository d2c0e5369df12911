/* Finds out whether a bdev holds anything, by reading it until that is known. */
#ifndef OPF_SCAN_H
#define OPF_SCAN_H

#include <stdint.h>

/* A later finding takes precedence over an earlier one. */
enum opf_finding {
	OPF_FOUND_BLANK,      /* Every byte was read, and was zero. */
	OPF_FOUND_UNFINISHED, /* Time ran out. */
	OPF_FOUND_UNREADABLE,
	OPF_FOUND_DATA,
	OPF_FOUND_LABEL, /* It starts as a label does. */
};

typedef void (*opf_scan_fn)(void *argument, enum opf_finding finding);

/* Stops reading after `seconds`. Returns 0, and then `done` fires once; or a negative errno. */
int opf_scan(const char *name, uint32_t seconds, opf_scan_fn done, void *argument);

#endif
