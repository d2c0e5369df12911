/*
 * How a large transfer is cut into data PDUs. Each costs a system call, and nothing can overtake
 * one that has begun. So a chunk is about as much as the link moves in a fixed time.
 */
#ifndef OPF_CHUNK_H
#define OPF_CHUNK_H

#include "core/util.h"

#define OPF_CHUNK_MIN (32 * OPF_KIB)
#define OPF_CHUNK_MAX OPF_MIB
/* This gives the oAF paper's 512 KiB at its 25 Gbps. */
#define OPF_CHUNKS_PER_S 5000

static inline uint32_t opf_chunk_limit(uint64_t bytes_per_s)
{
	uint32_t limit = OPF_CHUNK_MAX;

	while (limit > OPF_CHUNK_MIN && limit > bytes_per_s / OPF_CHUNKS_PER_S)
		limit /= 2;
	return limit;
}

/* The next chunk of `length` bytes: equal parts, so that no system call carries a sliver. */
static inline uint32_t opf_chunk_next(uint32_t length, uint32_t limit)
{
	const uint32_t unit = 4 * OPF_KIB;
	uint32_t parts;

	if (!limit || length <= limit)
		return length;
	parts = (length + limit - 1) / limit;
	return opf_min(((length + parts - 1) / parts + unit - 1) / unit * unit, limit);
}

#endif
