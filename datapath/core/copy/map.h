/*
 * What is left to copy of a volume that hosts may be writing, and what each write needs for that.
 *
 * A sweep goes through the volume a chunk at a time. A host's write cannot wait for the sweep, so
 * it makes a demand, which has spans of its own. Only opf_copy_map_concerns() is for other threads.
 */
#ifndef OPF_COPY_MAP_H
#define OPF_COPY_MAP_H

#include <stdatomic.h>

#include "core/util.h"

/* It divides every extent. */
#define OPF_COPY_CHUNK (128 * OPF_KIB)
/* The first spans are the sweep's, and the rest are for demands. */
#define OPF_SWEEP_SPANS 32
#define OPF_COPY_SPANS (OPF_SWEEP_SPANS + 16)

enum opf_copy_mode {
	/* The volume as it was at the start. A write waits until the old data has been read. */
	OPF_COPY_INSTANT,
	/* The volume as it is at the end. What a write has changed is copied again. */
	OPF_COPY_MIRROR,
};

/* Bytes of one chunk on their way. No two overlap, so they arrive in the order of their reads. */
struct opf_copy_span {
	uint64_t offset;
	uint32_t length; /* 0 while it is free. */
	bool is_reading;
	bool is_first; /* The destination has had nothing here yet, so zeros need no write. */
};

/* A host's change: before it starts in the mode INSTANT, and after it has ended in MIRROR. */
struct opf_copy_demand {
	uint64_t offset, end;
	uint64_t next; /* It starts as `offset`. */
	bool is_clear; /* Deallocate or Write Zeroes, which may be of any length. */
};

struct opf_copy_map {
	enum opf_copy_mode mode;
	uint64_t size, chunks;
	_Atomic uint64_t *copied; /* A bit for each chunk. */
	uint64_t left;		  /* The chunks that lack their bit, and that no span has begun. */
	uint64_t cursor;
	bool has_swept; /* The sweep has reached the end once. */
	struct opf_copy_span spans[OPF_COPY_SPANS];
};

/* Returns false without memory. */
bool opf_copy_map_init(struct opf_copy_map *map, enum opf_copy_mode mode, uint64_t size);
void opf_copy_map_fini(struct opf_copy_map *map);

/* Whether a change to this range may have to make a demand. */
bool opf_copy_map_concerns(const struct opf_copy_map *map, uint64_t offset, uint64_t length);

/* Gives a free span of the sweep's its chunk. Returns false if none can be read now. */
bool opf_copy_map_sweep(struct opf_copy_map *map, struct opf_copy_span *span);

/* Takes a demand one step on. Returns the span that is to be read for it now, or NULL. */
struct opf_copy_span *opf_copy_map_serve(struct opf_copy_map *map, struct opf_copy_demand *demand);
/* Whether the host's command may go on. */
bool opf_copy_map_has_met(const struct opf_copy_map *map, const struct opf_copy_demand *demand);

/* Call it when a span's data has been read. To free the span, set its length to 0. */
void opf_copy_map_read(struct opf_copy_map *map, struct opf_copy_span *span);

/* A span that has any of these bytes, or NULL. */
const struct opf_copy_span *opf_copy_map_overlap(const struct opf_copy_map *map, uint64_t offset,
						 uint64_t end);

#endif
