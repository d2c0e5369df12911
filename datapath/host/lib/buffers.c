/*
 * The application's buffers: in the region if there is room, and otherwise in mappings of their
 * own. They are whole pages, so one that outlives its region just becomes such a mapping.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/lib/host.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

struct opf_buffer {
	struct opf_buffer *next; /* At a higher address. */
	uint8_t *start;
	size_t size;
};

static uint8_t *end_of(const struct opf_region *region)
{
	return region->data + region->data_size;
}

static bool is_in_region(const struct opf_channel *channel, const struct opf_buffer *buffer)
{
	return channel->heap && buffer->start >= channel->heap &&
	       buffer->start < end_of(&channel->region);
}

static uint8_t *first_gap(const struct opf_channel *channel, size_t size)
{
	uint8_t *start = channel->heap;

	for (const struct opf_buffer *buffer = channel->buffers; buffer; buffer = buffer->next) {
		if (!is_in_region(channel, buffer))
			continue;
		if ((size_t)(buffer->start - start) >= size)
			return start;
		start = buffer->start + buffer->size;
	}
	return start && (size_t)(end_of(&channel->region) - start) >= size ? start : NULL;
}

void *opf_buffers_alloc(struct opf_channel *channel, size_t size)
{
	struct opf_buffer *buffer = malloc(sizeof(*buffer)), **place = &channel->buffers;

	if (!buffer)
		return NULL;
	buffer->size = opf_whole_pages(size);
	buffer->start = buffer->size ? first_gap(channel, buffer->size) : NULL;
	if (!buffer->start)
		buffer->start =
			mmap(NULL, buffer->size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer->start == MAP_FAILED) {
		free(buffer);
		return NULL;
	}
	while (*place && (*place)->start < buffer->start)
		place = &(*place)->next;
	buffer->next = *place;
	*place = buffer;
	return buffer->start;
}

void opf_buffers_free(struct opf_channel *channel, void *start)
{
	struct opf_buffer *buffer, **place = &channel->buffers;

	while (*place && (*place)->start != start)
		place = &(*place)->next;
	if (!(buffer = *place))
		return;
	if (!is_in_region(channel, buffer))
		munmap(buffer->start, buffer->size);
	*place = buffer->next;
	free(buffer);
}

void opf_buffers_free_all(struct opf_channel *channel)
{
	while (channel->buffers)
		opf_buffers_free(channel, channel->buffers->start);
}

/*
 * The target may yet execute a write that has failed here, and must not find the buffer's next
 * contents. A private mapping keeps what is there, and hides what is written from now on.
 */
void opf_buffers_withdraw(struct opf_channel *channel)
{
	const struct opf_region *region = &channel->region;
	size_t size = end_of(region) - channel->heap;

	if (mmap(channel->heap, size, READ_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
		 channel->memory, channel->heap - region->base) == MAP_FAILED) {
		channel->queue.holds = false;
		channel->queue.why =
			"the connection failed, and its buffers must not be used again";
	}
}

void opf_buffers_drop_region(struct opf_channel *channel)
{
	uint8_t *start = channel->region.base;

	if (!start)
		return;
	for (const struct opf_buffer *buffer = channel->buffers; buffer; buffer = buffer->next) {
		if (!is_in_region(channel, buffer))
			continue;
		if (buffer->start > start)
			munmap(start, buffer->start - start);
		start = buffer->start + buffer->size;
	}
	if (start < end_of(&channel->region))
		munmap(start, end_of(&channel->region) - start);
	if (channel->memory >= 0)
		close(channel->memory);
	channel->region = (struct opf_region){0};
	channel->heap = NULL;
}
