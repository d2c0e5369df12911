/*
 * A Unix socket as one end of a copy. It carries records (docs/reference/copies.md). No call
 * blocks, and each moves one record at most.
 */
#ifndef OPF_COPY_STREAM_H
#define OPF_COPY_STREAM_H

#include "core/util.h"

enum opf_record_type {
	OPF_RECORD_DATA,  /* Its data follows. */
	OPF_RECORD_ZEROS, /* The range is zero, and has been in no earlier record. */
	OPF_RECORD_END,
};

struct opf_record {
	uint64_t offset;
	uint32_t length, type;
};

struct opf_stream {
	int fd;
	struct opf_record record; /* The one on its way. */
	size_t moved;		  /* Of it and its data. */
};

/* Returns 0 or a negative errno. */
int opf_stream_connect(struct opf_stream *stream, const char *path);

/*
 * These return 0 once the whole record has passed, and -EAGAIN if they are to be called again with
 * the same `data`, which has room for OPF_COPY_CHUNK bytes. Any other negative errno is the end.
 */
int opf_stream_send(struct opf_stream *stream, uint8_t *data);
int opf_stream_receive(struct opf_stream *stream, uint8_t *data);

#endif
