/*
 * The real engine and real host queues, joined in memory. The test decides how the bytes are split,
 * and in which order and with which status the back end finishes requests.
 */
#ifndef OPF_FIXTURE_H
#define OPF_FIXTURE_H

#include "core/host/queue.h"
#include "core/target/conn.h"
#include "tests/support/test.h"

#define FIXTURE_MAX_EXECUTING 4096
#define FIXTURE_ALL SIZE_MAX

struct fixture {
	struct opf_engine engine;
	struct opf_scheduler scheduler;
	/* Handed to the back end and not finished yet, oldest first. */
	struct opf_request *executing[FIXTURE_MAX_EXECUTING];
	size_t executing_count;
	void (*on_execute)(struct opf_request *req); /* May be NULL. */
};

struct pair {
	struct opf_queue host;
	struct opf_conn conn;
	struct opf_tenant *tenant;
	const char *failure; /* Why the target ended the connection. */
	/* Two views of the same memory, after pair_share(). */
	struct opf_region at_host, at_target;
	/* Sees, and may change, the bytes on their way. May be NULL. */
	void (*tamper)(struct pair *pair, bool to_target, uint8_t *bytes, size_t length);
};

struct pair_options {
	uint16_t depth, window;
	uint8_t digests;
	bool plain, flow_control;
};

struct fixture *fixture_new(void);
/* Checks that no buffer and no request is left. */
void fixture_free(struct fixture *fixture);
struct opf_tenant *fixture_tenant(struct fixture *fixture, enum opf_class class);
/* Finishes the request at `index` of `executing`. */
void fixture_finish(struct fixture *fixture, size_t index, uint16_t status);

/* A connected I/O queue of `tenant`. */
struct pair *pair_new(struct fixture *fixture, struct opf_tenant *tenant,
		      struct pair_options options);
/* One that has yet to send its ICReq. */
struct pair *pair_new_unconnected(struct fixture *fixture, struct opf_tenant *tenant,
				  struct pair_options options);
/* Closes it, fails what it has executing, and frees it. */
void pair_free(struct fixture *fixture, struct pair *pair);
/* Moves it to shared memory, with `spare` bytes after the slots. Returns where those are. */
uint8_t *pair_share(struct pair *pair, size_t spare, bool direct);
/* Each moves at most `limit` bytes, or a batch through a ring, and returns how many it moved. */
size_t pair_to_target(struct pair *pair, size_t limit);
size_t pair_to_host(struct pair *pair, size_t limit);
/* Gives the target bytes that its host did not write. */
void pair_inject(struct pair *pair, const void *bytes, size_t length);
void pair_inject_at_host(struct pair *pair, const void *bytes, size_t length);
/* Moves bytes and dispatches until nothing more happens without the back end. */
void pair_settle(struct fixture *fixture, struct pair *pair);
/* Submits `opcode` with `tag` in dword 10 and as the outcome's argument. */
struct opf_command *pair_submit(struct pair *pair, uint8_t opcode, uint32_t tag, void *data,
				uint32_t length, enum opf_priority priority);

#endif
