/* Reads and writes that the target makes for itself, and schedules as a tenant's TC requests. */
#ifndef OPF_LOCAL_H
#define OPF_LOCAL_H

#include "core/target/engine.h"

struct opf_local_io {
	struct opf_request req; /* It has no `conn`. */
	struct opf_engine *engine;
	struct opf_tenant *tenant;
	/* Starts the work. opf_local_complete() follows exactly once. */
	void (*execute)(struct opf_local_io *io);
};

/* Sets up `req`. The caller owns `buffer`. */
void opf_local_prepare(struct opf_local_io *io, enum opf_kind kind, uint8_t *buffer,
		       uint32_t length);
/* Executes it when its tenant's turn comes. */
void opf_local_enqueue(struct opf_local_io *io);
/* Executes it now. It counts against the device's room and ceiling, and against no share. */
void opf_local_start_now(struct opf_local_io *io);
/* For the engine, when the scheduler has picked it. */
void opf_local_start(struct opf_request *req);
/* Unless it `has_succeeded`, the scheduler learns nothing of the device from it. */
void opf_local_complete(struct opf_local_io *io, bool has_succeeded);

#endif
