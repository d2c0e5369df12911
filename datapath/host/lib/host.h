#ifndef OPF_HOST_H
#define OPF_HOST_H

#include <netdb.h>

#include "auth/tls.h"
#include "core/host/queue.h"
#include "core/host/spin.h"
#include "host/opf.h"
#include "os/link_rate.h"

#define OPF_TICK_MS 100
#define OPF_ADMIN_DEPTH 31

/* A queue, and its socket or its region. */
struct opf_channel {
	struct opf_queue queue;
	int fd;		     /* With a region, its doorbell. */
	struct opf_tls *tls; /* NULL on a plain socket. */
	struct opf_link_rate rate;

	struct opf_region region; /* All 0 on TCP. */
	int memory;		  /* The region's descriptor, or -1 in a guest. */
	/* The part of the region for the application's buffers, up to its end. Or NULL. */
	uint8_t *heap;
	struct opf_buffer *buffers;
	const char *why_tcp;
};

struct opf_shm_options {
	enum opf_channel_kind kind;
	const char *subnqn;
	const char *folders; /* NULL for the default, as is 0 below. */
	uint64_t buffer_size;
	uint64_t deadline_ns;
};

struct opf_dataset_range {
	uint32_t attributes, blocks;
	uint64_t first_block;
};

/* All that it takes to connect. */
struct opf_config {
	struct opf_options options; /* With their defaults filled in. */
	struct opf_connect_data identity;
	enum opf_channel_kind channel;
};

/* A pair of connected queues, and what the target said of itself. */
struct opf_controller {
	struct opf_channel io, admin;
	uint32_t block_shift, max_io_size;
	uint64_t size;
	uint8_t names[24]; /* The namespace's NGUID and EUI-64. */
	struct opf_stamp stamp;
	bool has_tls;
	bool lacks_session_log; /* It has refused that page. */
	uint64_t session_count; /* As of the last list. */
};

struct opf_host {
	struct opf_controller *controller;
	struct opf_channel *io, *admin; /* The controller's. */
	struct opf_recovery *recovery;	/* NULL unless it reconnects. */
	uint64_t session;
	uint32_t nsid;
	struct opf_dataset_range *ranges; /* One for each place in the I/O queue. */

	uint32_t poll_us;
	struct opf_spin spins[2]; /* For reads, and for writes. */
	bool writing;		  /* The request that was submitted last was not a read. */

	uint32_t timeout_ms, keep_alive_ms;
	uint64_t tick_ns, keep_alive_ns; /* When each is next due. */
	int epoll_fd, timer_fd;		 /* -1 until opf_fd() asks for them. */
	bool watching_output;

	/* With a recovery: the writes that have completed, and those that a flush has covered. */
	uint64_t written, flushed;
	uint64_t reconnects;
};

/* Where a sentence about a failure goes. `text` may be NULL. */
struct opf_why {
	char *text;
	size_t size;
};

/* status.c: returns `rc`. */
__attribute__((format(printf, 3, 4))) int opf_explain(struct opf_why why, int rc,
						      const char *format, ...);

/* config.c */
/* Returns 0 or a negative errno. The config points to the caller's strings. */
int opf_config_init(struct opf_config *config, const struct opf_options *given, struct opf_why why);
/* A copy keeps the strings that it needs in `strings`, which must have this size. */
size_t opf_config_strings_size(const struct opf_config *config);
void opf_config_copy(struct opf_config *copy, const struct opf_config *config, char *strings);

/* controller.c */
/* Blocks. Returns 0 or a negative errno. */
int opf_controller_open(const struct opf_config *config, uint64_t deadline_ns,
			struct opf_controller **opened, struct opf_why why);
void opf_controller_close(struct opf_controller *controller);

/* recovery.c */
/* Returns 0 or -ENOMEM. */
int opf_recovery_init(struct opf_host *host, const struct opf_config *config);
void opf_recovery_fini(struct opf_host *host);
/* Counts a finished write or flush. Call it before the command's callback. */
void opf_recovery_note(struct opf_host *host, const struct opf_command *command);
/* Call it while the I/O queue is holding. Returns whether the host has a new controller. */
bool opf_recovery_step(struct opf_host *host);
/* Takes the next request that OPF_NO_RESEND has kept off the new controller. False if none is left.
 */
bool opf_recovery_reap(struct opf_host *host, struct opf_outcome *outcome);

/* channel.c */
/* Connects to the first of `addresses` that answers. Returns the socket or a negative errno. */
int opf_socket_connect(const struct addrinfo *addresses, uint64_t deadline_ns);
/* Takes a new socket through the handshake of TLS. Returns 0, or a negative errno with `why`. */
int opf_channel_secure(struct opf_channel *channel, const struct opf_psk *psk, uint64_t deadline_ns,
		       const char **why);
void opf_sleep_on(int fd, short events, uint64_t deadline_ns);
/* If a thread sets this, opf_sleep_on() calls it and does not sleep. opf-load connects that way. */
extern __thread void (*opf_sleep_hook)(int fd, short events, uint64_t deadline_ns);
/* Notes whether the thread has LS requests, which make its batches shorter. */
void opf_channel_begin_poll(const struct opf_channel *channel, uint64_t now_ns);
static inline bool opf_channel_has_output(const struct opf_channel *channel)
{
	return !opf_writer_empty(&channel->queue.writer) || opf_tls_has_unsent(channel->tls);
}

/* Each moves one batch. A failure ends the queue. */
void opf_channel_receive(struct opf_channel *channel);
/* Returns whether the socket took all that was offered. */
bool opf_channel_send(struct opf_channel *channel);
/* Sleeps until the channel can make progress, or until `deadline_ns`. */
void opf_channel_sleep(struct opf_channel *channel, uint64_t deadline_ns);
/*
 * Finds out whether the target has gone, which a ring does not show. With `wake`, the next response
 * makes `fd` readable. On TCP it does nothing.
 */
void opf_channel_check(struct opf_channel *channel, bool wake);
/* One step of a blocking exchange. Past `deadline_ns` it ends the queue. */
void opf_channel_pump(struct opf_channel *channel, uint64_t deadline_ns);
/* Runs a command to its end, with nothing else under way. Returns its status. */
int opf_channel_call(struct opf_channel *channel, const struct opf_cmd *cmd, void *data,
		     uint32_t length, uint64_t deadline_ns);
/* Closes the socket, and puts `fd` in its place. */
void opf_channel_replace_socket(struct opf_channel *channel, int fd);
/* Closes the socket of a queue that has failed. */
void opf_channel_hang_up(struct opf_channel *channel);
void opf_channel_close(struct opf_channel *channel);

/* shm.c */
/* Returns 0, or -EINVAL if OPF_CHANNEL names none. */
int opf_channel_from_environment(enum opf_channel_kind *kind);
/*
 * For an I/O queue that has just connected. Returns 0 whether or not it has moved, -ENOTSUP if it
 * had to and has not, or the error with which it has failed. `why_tcp` says more.
 */
int opf_channel_share(struct opf_channel *channel, const struct opf_shm_options *options);

/* guest.c: returns why the queue is still on TCP, or has failed. NULL on success. */
const char *opf_channel_share_in_guest(struct opf_channel *channel, const struct opf_offer *offer,
				       const struct opf_shm_options *options);

/* buffers.c */
void *opf_buffers_alloc(struct opf_channel *channel, size_t size);
void opf_buffers_free(struct opf_channel *channel, void *start);
void opf_buffers_free_all(struct opf_channel *channel);
/* Call it when the queue fails, so that the target sees no later change to the buffers. */
void opf_buffers_withdraw(struct opf_channel *channel);
/* Unmaps the region, if there is one. Buffers in it live on. */
void opf_buffers_drop_region(struct opf_channel *channel);

/* poll.c */
static inline int opf_host_error(const struct opf_host *host)
{
	return host->io->queue.holds ? 0 : host->io->queue.error;
}

/* Fires the callbacks of the finished I/O requests, and returns their number. */
int opf_host_reap(struct opf_host *host);
/* Moves the admin queue on. If it has failed, so has the I/O queue. */
void opf_host_serve_admin(struct opf_host *host);
/*
 * Returns 0 or a negative errno. The callback fires in opf_host_serve_admin(), but not after the
 * host has reconnected or disconnected. That is why this is not in the API.
 */
int opf_host_submit_admin(struct opf_host *host, const struct opf_cmd *cmd, void *data,
			  uint32_t length, opf_callback callback, void *argument);

#endif
