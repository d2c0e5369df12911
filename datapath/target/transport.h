/*
 * The SPDK transport "OPF": sockets and SPDK's generic layer around the core's engine.
 *
 * The target has one core, which also serves RPCs. So there are no locks, although SPDK calls in
 * from two of its lightweight threads.
 */
#ifndef OPF_TRANSPORT_H
#define OPF_TRANSPORT_H

#include "spdk/nvmf_transport.h"

#include "core/conn.h"

#define OPF_DEFAULT_BATCH (512 * OPF_KIB)

/* A connection: to SPDK a queue pair, to the engine a conn. */
struct opf_link {
	struct spdk_nvmf_qpair qpair;
	struct opf_conn conn;
	int fd;
	struct spdk_nvme_transport_id listener;
	struct sockaddr_storage local, peer;

	/* Who connected, from the Connect command. */
	struct opf_connect_data identity;
	bool identified;
	struct opf_link *admin; /* Of an I/O queue's controller. */
	uint32_t io_queues;	/* The links whose `admin` this is. */
	struct opf_tenant_entry *tenant;

	TAILQ_ENTRY(opf_link) link, read_link;
	struct opf_link_list *readers; /* The list of readable links that it is in, if any. */
	bool hung_up;

	bool connecting;    /* Its Connect is with SPDK. */
	bool ending;	    /* In the list of links to tear down. */
	bool evicted;	    /* An RPC waits until it is gone. */
	bool disconnecting; /* SPDK has begun to drop the queue pair. */
	bool released;	    /* SPDK has finished with it. */
};

TAILQ_HEAD(opf_link_list, opf_link);

struct opf_target {
	struct opf_engine engine;
	uint32_t batch;	  /* Bytes of TC work between two looks at the LS sockets. */
	uint64_t spin_ns; /* How long to go on polling after the last I/O. */
	int epoll_fd;
	struct opf_link_list links, ending;
	struct opf_link_list urgent_readers, bulk_readers;
	bool completed; /* SPDK has completed a request since the last poll. */
};

extern struct opf_target opf_target;

/* listener.c */
int opf_listener_add(struct spdk_nvmf_transport *transport,
		     const struct spdk_nvme_transport_id *trid);
void opf_listener_remove(struct spdk_nvmf_transport *transport,
			 const struct spdk_nvme_transport_id *trid);
uint32_t opf_listeners_accept(struct spdk_nvmf_transport *transport);
void opf_listeners_close(void);

/* link.c */
static inline struct opf_link *opf_link_of(struct spdk_nvmf_qpair *qpair)
{
	return opf_container_of(qpair, struct opf_link, qpair);
}

static inline struct opf_link *opf_link_of_conn(struct opf_conn *conn)
{
	return opf_container_of(conn, struct opf_link, conn);
}

/* Takes over `fd`, even on failure. */
struct opf_link *opf_link_create(int fd, const struct spdk_nvme_transport_id *listener);
/* Starts to serve `link`. Returns 0 or a negative errno. */
int opf_link_attach(struct opf_link *link);
/* Each makes one system call, and returns the bytes moved. */
size_t opf_link_read(struct opf_link *link);
size_t opf_link_write(struct opf_link *link);
void opf_link_set_readable(struct opf_link *link, bool readable);
/* Safe anywhere: the work is left to opf_links_reap(). A `why` other than NULL is logged. */
void opf_link_end(struct opf_link *link, const char *why);
void opf_links_reap(void);
int opf_address_to_trid(const struct sockaddr_storage *address,
			struct spdk_nvme_transport_id *trid);

/* command.c */
void opf_command_execute(struct opf_request *req);
int opf_command_complete(struct spdk_nvmf_request *nvmf);
int opf_command_drop(struct spdk_nvmf_request *nvmf);
void opf_command_abort(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_request *abort);
void opf_commands_fini(void);

/* poll.c */
int opf_target_poll(void);

#endif
