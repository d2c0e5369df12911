#include "core/copy/map.h"

#include <stdlib.h>

/* A demand looks at no more chunks in one step, so that a long one holds up no core. */
#define STEP_CHUNKS 1024

bool opf_copy_map_init(struct opf_copy_map *map, enum opf_copy_mode mode, uint64_t size)
{
	uint64_t chunks = (size + OPF_COPY_CHUNK - 1) / OPF_COPY_CHUNK;

	*map = (struct opf_copy_map){.mode = mode, .size = size, .chunks = chunks, .left = chunks};
	map->copied = calloc(chunks / 64 + 1, sizeof(*map->copied));
	return map->copied;
}

void opf_copy_map_fini(struct opf_copy_map *map)
{
	free(map->copied);
}

static uint64_t bit_of(uint64_t chunk)
{
	return UINT64_C(1) << chunk % 64;
}

static bool is_copied(const struct opf_copy_map *map, uint64_t chunk)
{
	return map->copied[chunk / 64] & bit_of(chunk);
}

static uint64_t end_of(const struct opf_copy_map *map, uint64_t chunk)
{
	return opf_min((chunk + 1) * OPF_COPY_CHUNK, map->size);
}

/*
 * A mirror sets a chunk's bit before it reads the chunk. So a write that has ended either sees the
 * bit, or is seen by that read.
 */
bool opf_copy_map_concerns(const struct opf_copy_map *map, uint64_t offset, uint64_t length)
{
	if (length > STEP_CHUNKS * OPF_COPY_CHUNK)
		return true;
	for (uint64_t chunk = offset / OPF_COPY_CHUNK; chunk * OPF_COPY_CHUNK < offset + length;
	     chunk++) {
		if (is_copied(map, chunk) == (map->mode == OPF_COPY_MIRROR))
			return true;
	}
	return false;
}

static bool overlaps(const struct opf_copy_span *span, uint64_t offset, uint64_t end)
{
	return span->length && span->offset < end && offset < span->offset + span->length;
}

const struct opf_copy_span *opf_copy_map_overlap(const struct opf_copy_map *map, uint64_t offset,
						 uint64_t end)
{
	for (unsigned i = 0; i < OPF_COPY_SPANS; i++) {
		if (overlaps(&map->spans[i], offset, end))
			return &map->spans[i];
	}
	return NULL;
}

static bool may_begin(const struct opf_copy_map *map, uint64_t chunk)
{
	return !is_copied(map, chunk) &&
	       !opf_copy_map_overlap(map, chunk * OPF_COPY_CHUNK, end_of(map, chunk));
}

static void begin_chunk(struct opf_copy_map *map, struct opf_copy_span *span, uint64_t chunk)
{
	*span = (struct opf_copy_span){
		.offset = chunk * OPF_COPY_CHUNK,
		.length = end_of(map, chunk) - chunk * OPF_COPY_CHUNK,
		.is_reading = true,
		.is_first = map->mode == OPF_COPY_INSTANT || !map->has_swept,
	};
	map->left--;
	if (map->mode == OPF_COPY_MIRROR)
		map->copied[chunk / 64] |= bit_of(chunk);
}

bool opf_copy_map_sweep(struct opf_copy_map *map, struct opf_copy_span *span)
{
	uint64_t chunk = map->cursor;

	while (chunk < map->chunks && !may_begin(map, chunk))
		chunk += chunk % 64 == 0 && map->copied[chunk / 64] == UINT64_MAX ? 64 : 1;
	if (chunk < map->chunks)
		begin_chunk(map, span, chunk);
	map->cursor = chunk + 1 < map->chunks ? chunk + 1 : 0;
	map->has_swept |= !map->cursor;
	return chunk < map->chunks;
}

void opf_copy_map_read(struct opf_copy_map *map, struct opf_copy_span *span)
{
	uint64_t chunk = span->offset / OPF_COPY_CHUNK;

	span->is_reading = false;
	if (map->mode == OPF_COPY_INSTANT)
		map->copied[chunk / 64] |= bit_of(chunk);
}

static struct opf_copy_span *free_span(struct opf_copy_map *map)
{
	for (unsigned i = OPF_SWEEP_SPANS; i < OPF_COPY_SPANS; i++) {
		if (!map->spans[i].length)
			return &map->spans[i];
	}
	return NULL;
}

/* These two deal with a demand's part of one chunk. They return false if that has to wait. */

static bool save_old_data(struct opf_copy_map *map, uint64_t chunk, struct opf_copy_span **span)
{
	if (!may_begin(map, chunk))
		return true;
	if ((*span = free_span(map)))
		begin_chunk(map, *span, chunk);
	return *span;
}

/*
 * A span of the sweep's may be waiting for the room that this very write takes in a device. So the
 * write leaves such a chunk to the sweep. So does a clear, until the sweep has come round.
 */
static bool repeat_new_data(struct opf_copy_map *map, const struct opf_copy_demand *demand,
			    uint64_t end, struct opf_copy_span **span)
{
	const struct opf_copy_span *other = opf_copy_map_overlap(map, demand->next, end);
	uint64_t chunk = demand->next / OPF_COPY_CHUNK;

	if (!is_copied(map, chunk))
		return true;
	if ((other && other < map->spans + OPF_SWEEP_SPANS) ||
	    (demand->is_clear && !map->has_swept)) {
		map->copied[chunk / 64] &= ~bit_of(chunk);
		map->left++;
		return true;
	}
	if (!other && (*span = free_span(map)))
		**span = (struct opf_copy_span){demand->next, end - demand->next, true, false};
	return *span;
}

struct opf_copy_span *opf_copy_map_serve(struct opf_copy_map *map, struct opf_copy_demand *demand)
{
	struct opf_copy_span *span = NULL;

	for (unsigned i = 0; i < STEP_CHUNKS && !span && demand->next < demand->end; i++) {
		uint64_t chunk = demand->next / OPF_COPY_CHUNK;
		uint64_t end = opf_min(end_of(map, chunk), demand->end);

		if (!(map->mode == OPF_COPY_INSTANT ? save_old_data(map, chunk, &span) :
						      repeat_new_data(map, demand, end, &span)))
			break;
		demand->next = end;
	}
	return span;
}

bool opf_copy_map_has_met(const struct opf_copy_map *map, const struct opf_copy_demand *demand)
{
	for (unsigned i = 0; map->mode == OPF_COPY_INSTANT && i < OPF_COPY_SPANS; i++) {
		if (map->spans[i].is_reading &&
		    overlaps(&map->spans[i], demand->offset, demand->end))
			return false;
	}
	return demand->next == demand->end;
}
