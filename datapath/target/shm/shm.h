/* Moves a link from TCP to shared memory, and serves it there. docs/reference/protocol.md has the
 * steps. */
#ifndef OPF_SHM_H
#define OPF_SHM_H

#include "core/wire/region.h"

#define OPF_DEFAULT_SHM_LIMIT (UINT64_C(8192) * OPF_MIB)
#define OPF_SHM_MAX_PENDING 64

struct opf_link;
struct opf_request;

/* A link's part. */
struct opf_shm {
	struct opf_offer offer;
	size_t data_size; /* Not 0 once it has been offered. */
	struct opf_region region;
	bool direct;   /* Its device can use the region's memory. */
	bool required; /* By its tenant, when it connected. */
	bool polled;
	uint64_t active_ns;
	TAILQ_ENTRY(opf_link) poll_link;
};

/* A core's part. Its address is what epoll reports for any of these sockets. */
struct opf_shm_listener {
	const char *folder; /* Or NULL. */
	uint64_t limit;	    /* On the regions of one tenant. */
	uint64_t id;
	int listeners[2];
	int pending[OPF_SHM_MAX_PENDING]; /* Accepted, and yet to show a key. Oldest first. */
	unsigned listener_count, pending_count;
};

/* lobby.c */
/* Makes the folder that OPF_SHM_FOLDER names, if it is set. */
void opf_shm_listener_init(void);
/* Answers OPF_FABRICS_OFFER. */
void opf_shm_offer(struct opf_request *req);
/* Lets in the hosts that have come with a key. */
void opf_shm_listener_serve(void);
void opf_shm_listener_close(void);

/* shared.c */
/* Makes the region that `link` was offered, and sends it on `fd`, which it takes if it can. */
bool opf_shm_begin(struct opf_link *link, int fd);
/* Once nothing executes. */
void opf_shm_end(struct opf_link *link);
/* Each returns the bytes of headers that it moved. */
size_t opf_shm_read(struct opf_link *link);
size_t opf_shm_write(struct opf_link *link);
/* Its socket has an event. */
void opf_shm_handle_doorbell(struct opf_link *link);
void opf_shm_stop_polling(struct opf_link *link);
/* Marks the links that have commands as readable, and leaves quiet ones to their doorbells. */
void opf_shm_poll(void);

#endif
