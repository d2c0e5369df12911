/*
 * One volume's end of a copy. It lives on the home core of the volume's device, where it is a
 * tenant of that device's scheduler.
 */
#ifndef OPF_COPY_CHANNEL_H
#define OPF_COPY_CHANNEL_H

#include "core/target/local.h"
#include "target/volume/volume.h"

/* A host's request that waits for the copy takes room in the device, so no such work is queued. */
enum opf_copy_urgency {
	OPF_COPY_IN_TURN,
	OPF_COPY_UNDER_CEILING, /* It waits only for other tenants' p99 targets. */
	OPF_COPY_AT_ONCE,
};

struct opf_copy_io {
	struct opf_local_io local;
	struct opf_copy_channel *channel;
	enum opf_kind kind;
	enum opf_copy_urgency urgency;
	uint8_t *buffer;
	uint64_t offset;
	uint32_t length;
	/* Unless it is NULL, it is called when the turn has come. It may lower `length`, even to 0.
	 */
	void (*begin)(struct opf_copy_io *io);
	/* Always fires, on the core `origin`. */
	void (*done)(struct opf_copy_io *io);
	uint32_t origin;
	int rc;
	TAILQ_ENTRY(opf_copy_io) link;
};

struct opf_copy_channel {
	const struct opf_volume *volume;
	struct opf_tenant tenant; /* Its `scheduler` is NULL until the first I/O. */
	TAILQ_HEAD(, opf_copy_io) urgent;
	unsigned executing;
	struct spdk_io_channel *block;
	struct spdk_thread *thread;
	LIST_ENTRY(opf_copy_channel) link;
	void (*closed)(void *argument);
	void *argument;
};

void opf_copy_channel_init(struct opf_copy_channel *channel, const struct opf_volume *volume);
/* From any core. */
void opf_copy_channel_submit(struct opf_copy_channel *channel, struct opf_copy_io *io);
/* From any core, once all its I/O is done. `closed` runs on the main core. */
void opf_copy_channel_close(struct opf_copy_channel *channel, void (*closed)(void *argument),
			    void *argument);

/* Starts this core's urgent I/O. */
void opf_copy_channels_poll(void);
/* For a core that has stopped polling. What has not started fails. */
void opf_copy_channels_shut(void);

#endif
