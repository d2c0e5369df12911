/*
 * A copy, from its start until it is deleted (docs/reference/copies.md). It prepares its volumes,
 * runs a copier, and records the outcome in the labels. All of this is on the main core.
 */
#ifndef OPF_COPY_H
#define OPF_COPY_H

#include "target/copy/copier.h"
#include "target/transport/pause.h"
#include "target/volume/move.h"

/* A copy has a source, and one of the other three. Or it has `socket` and `destination`. */
struct opf_copy_request {
	struct spdk_uuid id;
	struct opf_volume *source, *destination;
	struct opf_device *device; /* The source moves there. */
	const char *socket;
	bool mirrors; /* To the socket, until opf_copy_finish(). */
};

struct opf_copy {
	TAILQ_ENTRY(opf_copy) link;
	struct spdk_uuid id;
	uint64_t size;
	bool is_over;
	int rc;
	char why[128];

	struct opf_volume *source, *destination;
	struct opf_device *device;
	enum opf_copy_mode mode;
	struct opf_copier copier;
	bool has_started, is_stopping; /* Its copier. */
	bool may_finish, is_paused;
	unsigned failed_syncs; /* Of its destination's device, when it began. */
	unsigned step;
	bool awaits_copier; /* The step is taken again at the copier's next change. */
	struct opf_pause pause;
	struct opf_move move;
	struct opf_clear clear;
	bool is_cancelled;
	struct opf_commit commit;
	struct opf_core_iter iter;
	opf_done_fn deleted;
	void *argument;
};

TAILQ_HEAD(opf_copy_list, opf_copy);
extern struct opf_copy_list opf_copies;

struct opf_copy *opf_copy_find(const struct spdk_uuid *id);
/* Returns 0, or a negative errno and perhaps `why`. A failure has changed nothing. */
int opf_copy_start(const struct opf_copy_request *request, const char **why);
/* Lets a mirror to a socket end. */
void opf_copy_finish(struct opf_copy *copy);
/* Has it fail, unless it is past the point of no return. Nothing is freed in this call. */
void opf_copy_fail(struct opf_copy *copy, int rc, const char *why);
/* Cancels it if need be. `done` fires once it is over, and has been freed. */
void opf_copy_delete(struct opf_copy *copy, opf_done_fn done, void *argument);

#endif
