/*
 * The copier moves a copy's data: from a volume or a stream, to a volume or a stream. It runs in
 * the poll loop of the home core of its source's device, or else of its destination's.
 */
#ifndef OPF_COPIER_H
#define OPF_COPIER_H

#include "core/copy/map.h"
#include "target/copy/channel.h"
#include "target/copy/stream.h"

/* A host's command that waits for the copier. It lives in the bdev I/O's driver context. */
struct opf_held_io {
	struct opf_copy_demand demand;
	struct opf_copier *copier;
	enum opf_copy_urgency urgency;
	uint64_t served_ns; /* When it was last taken a step on. */
	uint32_t core;
	int rc; /* Its outcome, if it has one already. */
	uint16_t status;
	void (*release)(void *held); /* Always fires, on the I/O's own thread. */
	TAILQ_ENTRY(opf_held_io) link;
};

/* The I/O and the buffer of the map's span with the same index. */
struct opf_copy_task {
	struct opf_copy_io io;
	struct opf_copier *copier;
	bool is_busy;
	STAILQ_ENTRY(opf_copy_task) link;
};

struct opf_copier {
	/* An end whose `volume` is NULL is the stream. */
	struct opf_copy_channel source, destination;
	struct opf_stream stream;
	uint32_t core;
	/* Its owner's. It is called on the main core after each change of the next two. */
	void (*changed)(void *copier);
	atomic_bool is_synced; /* A mirror has next to nothing left. */
	atomic_bool has_ended; /* It has no I/O left, and holds no host's. */
	int rc;
	const char *why;
	_Atomic uint64_t copied; /* In bytes. */

	struct opf_copy_map map;
	struct opf_copy_task tasks[OPF_COPY_SPANS];
	uint8_t *buffers;
	unsigned busy, awaiting_chunk; /* Numbers of tasks. */
	STAILQ_HEAD(, opf_copy_task) unsent;
	struct opf_copy_task *receiving;
	bool has_record; /* `receiving` has a whole one, which waits for an earlier write. */
	TAILQ_HEAD(opf_held_io_list, opf_held_io) held;
	bool should_serve;
	bool is_finishing; /* No more will change at its source. */
	LIST_ENTRY(opf_copier) link;
};

/* On the main core. Either volume may be NULL. Returns false without memory. */
bool opf_copier_init(struct opf_copier *copier, const struct opf_volume *source,
		     const struct opf_volume *destination, enum opf_copy_mode mode);
void opf_copier_fini(struct opf_copier *copier);

/* Call these three on the copier's core. The last two may come after its end. */
void opf_copier_start(void *copier);
/* Has a mirror copy what is left, at once, and end. Its source must have no more writes. */
void opf_copier_finish(void *copier);
void opf_copier_cancel(void *copier);

/* From any core. Returns false if `io` need not wait, and then `held` is not used. */
bool opf_copier_hold(struct opf_copier *copier, struct spdk_bdev_io *io,
		     void (*release)(void *held));

/* For the poll loop, and for a core that has stopped polling. */
void opf_copiers_poll(void);
void opf_copiers_shut(void);

#endif
