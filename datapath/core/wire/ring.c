#include "core/wire/ring.h"

#include <string.h>

#define MAX_VECTORS 256
#define MIN_SIZE (4 * OPF_KIB)

uint32_t opf_ring_size(uint32_t depth)
{
	/* There is also room for a termination request, which quotes a header. */
	size_t needed = depth * sizeof(struct opf_pdu_command) + sizeof(struct opf_pdu_term) +
			sizeof(union opf_pdu_header);
	uint32_t size = MIN_SIZE;

	while (size < needed)
		size *= 2;
	return size;
}

static void span(struct opf_ring *ring, uint32_t length, struct iovec iov[2])
{
	uint32_t start = ring->at & (ring->size - 1), first = opf_min(length, ring->size - start);

	iov[0] = (struct iovec){ring->bytes + start, first};
	iov[1] = (struct iovec){ring->bytes, length - first};
	ring->at += length;
}

size_t opf_ring_produce(struct opf_ring *ring, const struct opf_writer *writer)
{
	struct iovec from[MAX_VECTORS], to[2];
	size_t length = ring->size;
	int count = opf_writer_vectors(writer, from, MAX_VECTORS, &length);

	for (int i = 0; i < count; i++) {
		const uint8_t *bytes = from[i].iov_base;

		span(ring, from[i].iov_len, to);
		memcpy(to[0].iov_base, bytes, to[0].iov_len);
		if (to[1].iov_len)
			memcpy(to[1].iov_base, bytes + to[0].iov_len, to[1].iov_len);
	}
	/* Also orders the commands' data before the consumer's load of this. */
	atomic_store(&ring->words->produced, ring->at);
	return length;
}

bool opf_ring_take_doorbell(struct opf_ring *ring)
{
	atomic_uint *wanted = &ring->words->wants_doorbell;

	return atomic_load(wanted) && atomic_exchange(wanted, false);
}

ssize_t opf_ring_consume(struct opf_ring *ring, struct iovec iov[2])
{
	uint32_t length = atomic_load(&ring->words->produced) - ring->at;

	if (length > ring->size)
		return -1;
	span(ring, length, iov);
	return length;
}
