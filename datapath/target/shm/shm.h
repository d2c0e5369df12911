/*
 * Moves a link from TCP to shared memory, and serves it there. docs/reference/protocol.md has the
 * steps.
 */
#ifndef OPF_SHM_H
#define OPF_SHM_H

#include "core/wire/region.h"

#define OPF_DEFAULT_SHM_LIMIT (UINT64_C(8192) * OPF_MIB)
#define OPF_SHM_MAX_PENDING 64

struct opf_link;
struct opf_mapping;
struct opf_request;

/* A link's shared-memory state. */
struct opf_shm {
	struct opf_offer offer;
	size_t data_size;	     /* Not 0 once it has been offered. */
	struct opf_mapping *mapping; /* NULL until it has a region, or claims one. */
	struct opf_region region;
	bool direct;   /* Its device can use the region's memory. */
	bool required; /* Its tenant had channel shm when it connected. */
	bool in_guest; /* Its claim has been granted. */
	bool polled;
	uint64_t active_ns;
	TAILQ_ENTRY(opf_link) poll_link;
};

/* A core's shared-memory listener. epoll reports its address for any of its sockets. */
struct opf_shm_listener {
	const char *folder; /* Or NULL. */
	uint64_t limit;	    /* The most bytes in the regions of one tenant. */
	uint64_t id;
	int listeners[2];
	/* Sockets that are accepted, and have not sent a key yet. Oldest first. */
	int pending[OPF_SHM_MAX_PENDING];
	unsigned listener_count, pending_count;
};

/* listener.c */
/* Makes the folder that OPF_SHM_FOLDER names, if it is set. */
void opf_shm_listener_init(void);
/* Answers OPF_FABRICS_OFFER. */
void opf_shm_offer(struct opf_request *req);
/* Accepts connections, and gives a region to each host that has sent a valid key. */
void opf_shm_listener_serve(void);
void opf_shm_listener_close(void);

/* guest.c */
/* Answers OPF_FABRICS_CLAIM. */
void opf_shm_claim(struct opf_request *req);
/* Call it when epoll reports `vm_ended`. A guest that was killed closes no connection. */
void opf_shm_end_dead_guests(void);

/* region.c */
/* Counts the link's data area against its tenant's limit. Returns false if there is no room. */
bool opf_shm_reserve(struct opf_link *link);
void opf_shm_unreserve(struct opf_link *link);
/*
 * Makes the region that `link` was offered, and sends it on `fd`. If it returns true, `fd` belongs
 * to the link.
 */
bool opf_shm_begin(struct opf_link *link, int fd);
/* Call it after each write of a link `in_guest`. It leaves TCP once the grant has been written. */
void opf_shm_begin_in_guest(struct opf_link *link);
/* Frees the region. No request of the link may be executing. */
void opf_shm_end(struct opf_link *link);
/* Each returns the bytes of headers that it moved. */
size_t opf_shm_read(struct opf_link *link);
size_t opf_shm_write(struct opf_link *link);
/* Call it when the link's socket has an event. */
void opf_shm_handle_doorbell(struct opf_link *link);
void opf_shm_stop_polling(struct opf_link *link);
/*
 * Marks the links whose rings have commands as readable. It stops polling a quiet ring, and asks
 * for its doorbell instead.
 */
void opf_shm_poll(void);

#endif
