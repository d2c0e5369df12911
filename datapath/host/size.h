/* Sizes as people type them. */
#ifndef OPF_SIZE_H
#define OPF_SIZE_H

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/*
 * The bytes in 4096, 4k, 4Ki or 4KiB, in either case. Returns 0 for anything else, also for 4KB,
 * about which fio and SI disagree.
 */
static inline uint64_t opf_parse_size(const char *text)
{
	static const char prefixes[] = "KMGT";
	const char *prefix;
	uint64_t value;
	unsigned shift;
	char *end;

	errno = 0;
	value = strtoull(text, &end, 10);
	if (errno || strchr(text, '-'))
		return 0;
	end += *end == ' ';
	if (!*end || !strcasecmp(end, "B"))
		return value;
	prefix = strchr(prefixes, toupper((unsigned char)*end++));
	if (!prefix || (*end && strcasecmp(end, "i") && strcasecmp(end, "iB")))
		return 0;
	shift = 10 * (prefix - prefixes + 1);
	return value > UINT64_MAX >> shift ? 0 : value << shift;
}

#endif
