#ifndef OPF_HOST_H
#define OPF_HOST_H

#include <netdb.h>

#include "core/queue.h"
#include "core/tuner.h"
#include "host/opf.h"

#define OPF_TICK_MS 100

/* A queue and its socket. */
struct opf_channel {
	struct opf_queue queue;
	int fd;
};

struct opf_dataset_range {
	uint32_t attributes, blocks;
	uint64_t first_block;
};

struct opf_host {
	struct opf_channel io, admin;
	uint32_t nsid, block_shift, max_io_size;
	uint64_t size;
	struct opf_dataset_range *ranges; /* One for each place in the I/O queue. */
	bool adaptive;
	struct opf_tuner tuner;

	uint32_t timeout_ms, keep_alive_ms;
	uint64_t tick_ns, keep_alive_ns; /* When each is next due. */
	int epoll_fd, timer_fd;		 /* -1 until opf_fd() asks for them. */
	bool watching_output;
};

/* channel.c */
/* Connects to the first of `addresses` that answers. Returns the socket or a negative errno. */
int opf_socket_connect(const struct addrinfo *addresses, uint64_t deadline_ns);
/* Each makes at most one system call. A failure ends the queue. */
void opf_channel_receive(struct opf_channel *channel);
/* Returns whether the socket took all that was offered. */
bool opf_channel_send(struct opf_channel *channel);
/* Sleeps until the channel can make progress, or until `deadline_ns`. */
void opf_channel_sleep(const struct opf_channel *channel, uint64_t deadline_ns);
void opf_channel_close(struct opf_channel *channel);

/* poll.c */
/* Fires the callbacks of the finished I/O requests, and returns their number. */
int opf_host_reap(struct opf_host *host);
/* Moves the admin queue on. If it has failed, so has the I/O queue. */
void opf_host_serve_admin(struct opf_host *host);

#endif
