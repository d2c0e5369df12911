/*
 * The host's end of one NVMe/TCP connection, without its socket.
 *
 * Its owner moves bytes through `reader` and `writer`, and collects finished commands with
 * opf_queue_reap(). Each command submitted is reaped exactly once. Nothing here is thread-safe.
 */
#ifndef OPF_QUEUE_H
#define OPF_QUEUE_H

#include "core/wire/reader.h"
#include "core/wire/region.h"

enum opf_priority {
	OPF_PRIORITY_TENANT, /* The class that the target says the tenant has. */
	OPF_PRIORITY_LS,
	OPF_PRIORITY_TC,
	/* TC, ahead of the tenant's other TC commands or behind them. Neither is in a window. */
	OPF_PRIORITY_HIGH,
	OPF_PRIORITY_LOW,
};

struct opf_command {
	/* These belong to the queue's owner, from submission to reaping. */
	void (*callback)(void *argument, int status);
	void *argument;
	uint64_t mark, lost_ns;
	bool untimed; /* It may stay unanswered for ever, as an Asynchronous Event Request does. */

	int status;
	uint64_t result;
	uint64_t age_ms; /* 1 more than its age. 0 until opf_queue_check_timeouts() has seen it. */
	STAILQ_ENTRY(opf_command) link;
	uint8_t *data;
	uint8_t *slot; /* Where `data` is copied to or from, if it is not in the region itself. */
	uint32_t length;
	uint32_t moved;	    /* Bytes received, or queued for sending. */
	uint32_t solicited; /* The end of the range that the target has asked for. */
	uint16_t cid;
	uint8_t direction, priority;
	bool unsent; /* It was submitted after the queue had failed. */
	bool active, ls, tc, staged, answered, in_window, urgent, corrupt;
	bool exact; /* Success with less than `length` moved is a failure. */
	struct opf_out capsule_out, data_out;
};

STAILQ_HEAD(opf_command_list, opf_command);

struct opf_outcome {
	void (*callback)(void *argument, int status);
	void *argument;
	int status;	 /* 0, an NVMe status, or a negative errno if the connection failed. */
	uint64_t result; /* Dwords 0 and 1. */
};

struct opf_queue {
	/* The owner may set these at any time. */
	uint32_t capsule_size;
	uint16_t window; /* 0 follows the target's advice. */
	/* May be NULL. It fires before any outcome tells of the failure. */
	void (*failed)(struct opf_queue *queue);
	/*
	 * If this is set, a queue that has failed still takes commands and gives no outcomes. They
	 * all wait in `done`, for opf_queue_take_over() or opf_queue_give_up().
	 */
	bool holds;

	bool negotiated, opf, has_credits, can_share, has_marks, has_priorities;
	bool ignores_credit;
	uint16_t mark;			 /* The one that the target wants on the socket. */
	const struct opf_region *region; /* NULL on TCP. */
	uint64_t copies;		 /* Commands that went through a slot. */
	int error;			 /* A negative errno once the connection has failed. */
	const char *why;
	uint32_t advice, max_data_pdu;
	uint32_t credit;      /* The most TC commands that the target wants at a time. 0 for any. */
	uint32_t headroom;    /* As on the wire. It means something only with a credit. */
	uint64_t completions; /* PDUs that completed one command or more. */

	struct opf_command *commands, *incoming;
	uint16_t depth, active, ls_active, tc_active;
	struct opf_command_list spare;
	struct opf_command_list staged; /* TC commands that wait for a window to fill, or credit. */
	struct opf_command_list sent;	/* TC commands of closed windows, in order. */
	struct opf_command_list done;
	uint16_t staged_count;
	uint16_t unanswered; /* TC commands that count against the credit. */

	struct opf_reader reader;
	struct opf_writer writer;
	struct opf_out control_out;
	struct opf_pdu_init init;
};

/* Queues the ICReq. Commands may be submitted once `negotiated`. Returns 0 or -ENOMEM. */
int opf_queue_init(struct opf_queue *queue, uint16_t depth, uint8_t digests, bool offer_opf);
void opf_queue_fini(struct opf_queue *queue);

/* A region's data area starts with a slot of this size for each command. */
static inline uint32_t opf_queue_slot_size(const struct opf_queue *queue)
{
	return opf_whole_pages(opf_min(queue->max_data_pdu, OPF_MIB));
}

static inline size_t opf_queue_slots_size(const struct opf_queue *queue)
{
	return (size_t)queue->depth * opf_queue_slot_size(queue);
}

/* From now on the PDUs are bare headers, and the data is in `region`. Nothing may be under way. */
void opf_queue_share(struct opf_queue *queue, const struct opf_region *region);

/*
 * Fails the queue if its region has been unplugged, and returns whether it is still there. The
 * owner asks before it writes to the region, and between reading responses and reaping them.
 */
bool opf_queue_check_region(struct opf_queue *queue);

/*
 * Queues `cmd`, filling in its ID and data pointer. Returns NULL if the queue is full, or has
 * failed and does not hold. The two halves of a fused command must be submitted with no write
 * between them.
 */
struct opf_command *opf_queue_submit(struct opf_queue *queue, const struct opf_cmd *cmd, void *data,
				     uint32_t length, enum opf_priority priority);

/*
 * Closes the window being filled, so that it can be written. Unless `force`d, leaves it to fill
 * while a whole window is in flight: the caller flushes again when that one completes. Commands
 * beyond the target's credit wait in any case.
 */
void opf_queue_flush(struct opf_queue *queue, bool force);

/* Takes the next finished command's outcome and frees its slot. False if there is none. */
bool opf_queue_reap(struct opf_queue *queue, struct opf_outcome *outcome);

/*
 * Adds `elapsed_ms` to the age of each outstanding command, and fails the queue if one is older
 * than `timeout_ms`. The owner leaves out time in which it did not poll, which is not the target's
 * fault.
 */
void opf_queue_check_timeouts(struct opf_queue *queue, uint32_t elapsed_ms, uint32_t timeout_ms);
/* Sets the age of every command back to 0. */
void opf_queue_restart_timeouts(struct opf_queue *queue);

/* Ends the connection. Every unanswered command finishes with `error`. */
void opf_queue_fail(struct opf_queue *queue, int error, const char *why);

static inline bool opf_queue_is_holding(const struct opf_queue *queue)
{
	return queue->error && queue->holds;
}

/* The command whose outcome opf_queue_reap() takes next, or NULL. */
static inline struct opf_command *opf_queue_next_done(const struct opf_queue *queue)
{
	return opf_queue_is_holding(queue) ? NULL : STAILQ_FIRST(&queue->done);
}

/*
 * As opf_queue_fail(), but also clears `holds`. The commands that were held finish with `error`
 * too.
 */
void opf_queue_give_up(struct opf_queue *queue, int error, const char *why);

/*
 * Submits the commands that `from` holds to `queue`, in their order and with their IDs. `queue`
 * must be idle and at least as deep. Fused commands that may have executed are not sent again, and
 * keep their outcome.
 */
void opf_queue_take_over(struct opf_queue *queue, struct opf_queue *from);

/* The command `cid` if it is submitted and unanswered, or NULL. */
struct opf_command *opf_queue_pending(struct opf_queue *queue, uint16_t cid);

/* The index in `commands` that the next submission gets. The queue must not be full. */
static inline size_t opf_queue_next_slot(const struct opf_queue *queue)
{
	return STAILQ_FIRST(&queue->spare) - queue->commands;
}

/* The window in force: 1 if the target does not speak oPF. */
uint16_t opf_queue_window(const struct opf_queue *queue);

#endif
