/*
 * The SPDK transport "OPF": sockets and SPDK's generic layer around the core's engine.
 *
 * Each core has its own engine, buffers and connections, so there are no locks. The main core also
 * accepts connections and serves RPCs, from a second lightweight thread of SPDK's.
 */
#ifndef OPF_TRANSPORT_H
#define OPF_TRANSPORT_H

#include "spdk/nvmf_transport.h"

#include "core/target/conn.h"
#include "os/link_rate.h"
#include "target/auth/auth.h"
#include "target/compat/compat.h"
#include "target/controller/controller.h"
#include "target/controller/namespaces.h"
#include "target/shm/shm.h"
#include "target/tenant/core_tenant.h"
#include "target/thread/cores.h"
#include "target/transport/placement.h"

#define OPF_DEFAULT_BATCH (512 * OPF_KIB)
/* What a system call counts for in a batch, besides its bytes. */
#define OPF_CALL_COST (8 * OPF_KIB)
/* What one call moves for a link that is not an I/O queue: a few commands, and their answers. */
#define OPF_CONTROL_READ 320
#define OPF_CONTROL_WRITE (20 * OPF_KIB)
#define OPF_SCRATCH_SIZE (OPF_MIB + 64 * OPF_KIB)

/*
 * A link is one connection from a host. It joins a socket, SPDK's queue pair and the engine's conn.
 */
struct opf_link {
	struct spdk_nvmf_qpair qpair;
	struct opf_conn conn;
	int fd; /* On shared memory, its doorbell. */
	struct opf_link_rate rate;
	struct opf_shm shm;
	struct opf_link_auth auth;
	struct spdk_nvme_transport_id listener;
	struct sockaddr_storage local, peer;

	/* Who connected, from the Connect command. */
	struct opf_connect_data identity;
	bool identified;
	struct opf_stamp stamp;
	uint8_t device[16];		 /* The UUID of the device that its volume is on. */
	struct opf_placement *placement; /* Only an I/O queue has one. */
	/*
	 * For an I/O queue, its controller's admin queue. That is on the device's home core, and
	 * from any other only its atomic members may be used.
	 */
	struct opf_link *admin;
	struct opf_link *found_admin; /* The home core's answer, on its way to `admin`. */
	uint32_t admin_resets;	      /* Those of its controller when it connected. */
	uint32_t io_queues;	      /* The links whose `admin` this is, on all cores. */
	struct opf_core_iter ending_io_queues;
	uint32_t next_core; /* Where it is being steered to. */
	uint64_t moved_ns;  /* When it last was. */
	struct opf_core_tenant *core_tenant;
	struct opf_queue_limit *limit; /* The queue limit that counts it, or NULL. */
	bool is_limited_by_address;
	struct opf_namespace_cache namespace;

	/* The Connect in progress, and what the main core has made of it. */
	struct opf_request *connect;
	bool routed, has_sought_admin;
	uint16_t refusal;
	struct opf_handoff *handoff;

	TAILQ_ENTRY(opf_link) link, read_link;
	struct opf_link_list *readers; /* The list of readable links that it is in, if any. */
	bool hung_up;

	bool connecting;    /* Its Connect is with SPDK. */
	bool moving;	    /* It is leaving its poll group, but is not ending. */
	bool ending;	    /* In the list of links to tear down. */
	bool evicted;	    /* An RPC waits until it is gone. */
	bool disconnecting; /* SPDK has begun to drop the queue pair. */
	bool released;	    /* SPDK has finished with it. */

	struct opf_controller controller; /* Only an admin queue uses it. */
};

TAILQ_HEAD(opf_link_list, opf_link);

/* How far the current batch of TC work has come, in bytes and the cost of their system calls. */
struct opf_batch {
	size_t started, sent;
	bool has_started_all;
};

/* The transport's state on one core. */
struct opf_reactor {
	struct opf_engine engine;
	uint32_t id;
	uint32_t batch;	   /* The most bytes of TC work in one batch. */
	uint64_t spin_ns;  /* How long to go on polling after the last I/O. */
	bool allows_zcopy; /* Reads may be sent from a memory device's own pages. */
	struct spdk_nvmf_transport_poll_group *group; /* NULL while there is no transport. */
	int epoll_fd;
	/* The receive buffer. All links share it, so that it stays in the cache. */
	uint8_t *scratch;
	struct opf_tls_scratch *tls_scratch;
	struct opf_link_list links, ending;
	struct opf_link_list urgent_readers, bulk_readers, control_readers;
	struct opf_link_list paused_readers; /* Readable, but opf_conn_must_pause(). */
	struct opf_link_list polled;	     /* The links whose rings are checked in each poll. */
	struct opf_shm_listener shm_listener;
	char vm_ended; /* epoll reports its address when the process of a guest's link ends. */
	struct opf_core_tenant_list tenants;
	/* Connects that the engine counts as executing, and that SPDK does not have yet. */
	struct opf_request_list waiting_connects;
	SLIST_HEAD(, opf_call) spare_calls;
	/* Reservation commands that wait for the writes of the hosts that they have fenced. */
	SLIST_HEAD(, opf_reservation_call) fencing;
	/*
	 * The I/O request that is being passed to SPDK, or NULL. SPDK gives a bdev no safe way to
	 * find the request behind an I/O, and the bypass needs it for a zero-copy read.
	 */
	struct opf_request *submitting;
	bool completed; /* SPDK has completed a request since the last poll. */

	/* What poll.c keeps from one poll to the next. */
	struct opf_batch progress;
	bool was_deferred; /* The last poll has put TC work off for an LS request. */
	unsigned yields; /* Polls in a row that returned early, to let SPDK deliver completions. */
	bool refilled;	 /* The last poll did nothing for TC work but refill the devices. */
	bool was_busy;
	uint64_t polled_ns; /* When the last poll began. */
	uint64_t io_ns;	    /* When there was last I/O. */
	uint64_t tcp_ns;    /* When there was last I/O over TCP. */
	uint64_t epoll_ns;  /* When epoll was last asked. */
	uint64_t looked_ns; /* What is not listed as readable had nothing to read at this time. */
	uint64_t next_check_ns; /* When the links' deadlines are checked next. */

	/* What control.c keeps. */
	bool should_accept;
	unsigned control_calls;
	uint64_t control_began_ns; /* 0 once that turn has been charged. */
	uint64_t control_due_ns;   /* When its share allows the next turn. */
};

/* The current core's reactor. With this TLS model it costs no more to reach than a global. */
extern __thread struct opf_reactor opf_reactor __attribute__((tls_model("local-exec")));
/* Known once there is a transport. */
extern uint32_t opf_main_core;

/* transport.c */
/* Does nothing the second time. */
void opf_reactor_init(void);
/* SPDK's transport operations, in the form that target/compat/ calls. */
void opf_transport_destroy(struct spdk_nvmf_transport *transport);
struct spdk_nvmf_transport_poll_group *
opf_transport_create_group(struct spdk_nvmf_transport *transport);
void opf_transport_release(struct spdk_nvmf_qpair *qpair);

/* listener.c */
int opf_listener_add(struct spdk_nvmf_transport *transport,
		     const struct spdk_nvme_transport_id *trid);
void opf_listener_remove(struct spdk_nvmf_transport *transport,
			 const struct spdk_nvme_transport_id *trid);
/* Fills in what the transport knows of a discovery log entry, which has its subsystem's NQN. */
void opf_listener_describe(const struct spdk_nvme_transport_id *trid,
			   struct spdk_nvmf_discovery_log_page_entry *entry);
/* Has the next turn of control work look for new connections. */
void opf_listeners_schedule_accept(void);
/* Accepts a connection on each listener that has one. Returns whether any had. */
bool opf_listeners_accept_one(void);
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

static inline bool opf_link_is_discovery(const struct opf_link *link)
{
	return strcmp(link->identity.subnqn, SPDK_NVMF_DISCOVERY_NQN) == 0;
}

/* Whether its Connect has named the subsystem `subnqn`, or any subsystem if that is NULL. */
static inline bool opf_link_is_to(const struct opf_link *link, const char *subnqn)
{
	return link->identified && (!subnqn || strcmp(link->identity.subnqn, subnqn) == 0);
}

/* Looks up a namespace of a link that has a controller. Returns NULL if there is none. */
static inline const struct opf_namespace *opf_link_namespace(struct opf_link *link, uint32_t nsid)
{
	struct opf_namespace_cache *cache = &link->namespace;

	if (!opf_namespace_is_cached(cache, nsid)) {
		opf_namespace_look_up(cache, spdk_nvmf_ctrlr_get_subsystem(link->qpair.ctrlr), nsid,
				      link->identity.hostid);
		cache->found.is_elsewhere =
			link->placement && !opf_placement_fits(link->placement, &cache->found);
	}
	return cache->found.nsid ? &cache->found : NULL;
}

/* Closes this core's oldest link that has not connected. Returns whether there was one. */
bool opf_links_make_room(void);
/* Serves `fd` on this core, or closes it. */
void opf_link_accept(int fd, const struct spdk_nvme_transport_id *listener);
/*
 * These move a link that is not connected, or is quiet, from one core to another. They must not be
 * called from the engine's callbacks.
 */
void opf_link_detach(struct opf_link *link);
void opf_link_attach(struct opf_link *link);
/* Takes it out of its poll group, if it is in one. */
void opf_link_leave_group(struct opf_link *link);
/* Releases its admin queue, per-core tenant, placement and place in the queue limits. */
void opf_link_drop_references(struct opf_link *link);
/* Each moves about `size` bytes at most, as a rule in one system call, and returns the bytes. */
size_t opf_link_read(struct opf_link *link, size_t size);
size_t opf_link_write(struct opf_link *link, size_t size);
/* Call it when a socket that was full has room. */
void opf_link_resume_writing(struct opf_link *link);
/* These give the I/O queues of a list one call each, until `budget` is spent. They return the cost.
 */
size_t opf_links_read(struct opf_link_list *list, size_t budget);
size_t opf_links_write(struct opf_conn_list *list, size_t budget);
void opf_link_set_readable(struct opf_link *link, bool readable);
/*
 * Marks the link as ending. It is safe anywhere, since opf_links_reap() does the work later. Unless
 * `why` is NULL, it is logged.
 */
void opf_link_end(struct opf_link *link, const char *why);
void opf_links_reap(void);
/* Ends and reaps all links of a core that has stopped polling. */
void opf_links_close(void);
int opf_address_to_trid(const struct sockaddr_storage *address,
			struct spdk_nvme_transport_id *trid);

/* connect.c */
/*
 * Completes `req`, submits it, or takes it to another core. It must not be called from the engine's
 * callbacks.
 */
void opf_connect_begin(struct opf_request *req);
/* SPDK has answered a Connect. Returns the result for the host. */
uint64_t opf_connect_succeeded(struct opf_link *link, uint64_t result);
void opf_connect_failed(struct opf_link *link);
/* Lets in a link whose host has proved its key. */
void opf_connect_authenticated(struct opf_link *link);
/* Gives its place in the queue limits back, if it has one. */
void opf_connect_release_limit(struct opf_link *link);
/*
 * Takes a quiet I/O queue on TCP to its `next_core`. It must not be called from the engine's
 * callbacks.
 */
void opf_connect_move(struct opf_link *link);

/* steer.c */
void opf_steering_start(void);
void opf_steering_stop(void);

/* io_queues.c */
/* Sets `admin` if there is such a queue, and then holds the link's Connect again. */
void opf_io_queue_seek_admin(struct opf_link *link);
void opf_io_queue_release_admin(struct opf_link *link);
/* Ends its admin queue, and so all its controller's queues. */
void opf_io_queue_end_controller(struct opf_link *link, const char *why);
/* Ends an admin queue's I/O queues on all cores. Call it once. */
void opf_io_queues_end(struct opf_link *admin);

/* session.c */
/* Sets the link's stamp, on the main core. `bdev` is what its Connect leads to, and may be NULL. */
void opf_session_stamp(struct opf_link *link, struct spdk_bdev *bdev);
/* Ends the links that an admin queue replaces. Returns whether their I/O queues are gone. */
bool opf_session_fence(const struct opf_link *link);
/* Adds the stamp to the data of Identify Controller. */
void opf_session_amend_identify(const struct opf_link *link, uint8_t *identify);

/* command.c */
void opf_command_execute(struct opf_request *req);
void opf_command_submit(struct opf_request *req);
/* Leaves a Connect to the next opf_commands_resume(). */
void opf_command_hold(struct opf_request *req);
void opf_commands_resume(void);
/* Completes a request that comes back from the main core. */
void opf_command_return(struct opf_request *req, uint16_t status, uint64_t result);
/* Sends SPDK an Asynchronous Event Request of our own, for opf_events_spdk_answered(). */
void opf_command_request_event(struct opf_link *link);
void opf_command_complete(struct spdk_nvmf_request *nvmf);
void opf_command_drop(struct spdk_nvmf_request *nvmf);
void opf_command_abort(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_request *abort);
void opf_commands_fini(void);

/* control.c */
bool opf_control_is_pending(void);
/* Does a turn of control work if one is due. Returns whether it served a host. */
bool opf_control_poll(void);
/* Call it at the start of each poll, since SPDK does its part of that work between two. */
void opf_control_charge(void);

/* batch.c */
/* Returns whether there was anything to do. */
bool opf_batch_step(struct opf_batch *batch);
bool opf_batch_is_done(const struct opf_batch *batch);
/* Starts one step's worth of queued TC requests, which a memory device finishes at once. */
size_t opf_batch_dispatch(void);

/* poll.c */
int opf_reactor_poll(void);
void opf_reactor_stay_awake(void);
/* Whether all its I/O of late was on shared memory. */
bool opf_reactor_has_only_rings(void);

#endif
