/*
 * What the parts of a pool share. All of it is used with the pool's lock, which a function that
 * waits gives up meanwhile.
 *
 * Three rules keep a stale copy from being read:
 * - A segment is stored as dirty before it is written, and stays so until both copies are flushed.
 * - A member is stored as stale before a write that it has missed returns.
 * - On each new connection, the owner claims the member before it sends anything else.
 */
#ifndef OPF_POOL_PRIVATE_H
#define OPF_POOL_PRIVATE_H

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "core/pool/layout.h"
#include "host/opf.h"
#include "host/pool/pool.h"

#define OPF_POOL_COMMAND_SIZE (128 * OPF_KIB)

/* config.c: the pool's file, and the environment */

struct opf_pool_volume {
	char *name, *target, *address, *port, *subnqn, *hostnqn, *hostid;
	/* Each is the path of a file in memory that holds the key. */
	char *dhchap_key, *dhchap_ctrl_key, *tls_key;
	int key_files[3];
	unsigned key_count;
};

struct opf_pool_config {
	struct opf_pool_volume volumes[OPF_POOL_MAX_MEMBERS];
	unsigned count;
	uint32_t limits, balances, is_plain, timeout_s, reconnect_s;
};

/* Free it also after a failure. */
int opf_pool_config_read(struct opf_pool_config *config, const char *path, char *why);
void opf_pool_config_free(struct opf_pool_config *config);
struct opf_options opf_pool_config_options(const struct opf_pool_config *config,
					   const struct opf_pool_volume *volume);

/* member.c: the connection to one volume */

enum opf_member_state {
	OPF_MEMBER_ABSENT,    /* It has no connection. */
	OPF_MEMBER_UNCLAIMED, /* It has a new one, on which only its label may be touched. */
	OPF_MEMBER_UP,	      /* It gets every write. */
	OPF_MEMBER_AWAY,      /* The pool cannot do without it, and libopf is reconnecting. */
};

enum opf_member_op {
	OPF_MEMBER_READ = OPF_POOL_READ,
	OPF_MEMBER_WRITE = OPF_POOL_WRITE,
	OPF_MEMBER_ZERO = OPF_POOL_ZERO,
	OPF_MEMBER_FLUSH,
	OPF_MEMBER_SWAP,
};

struct opf_member_command {
	struct opf_member *member;
	enum opf_member_op op;
	unsigned flags;
	uint64_t offset, length;
	void *data;
	const void *expected; /* Of a swap. */
	uint32_t segment, credit;
	int status; /* As libopf's callback gives it. */
	struct opf_batch *batch;
	STAILQ_ENTRY(opf_member_command) link;
};

struct opf_member {
	struct opf_pool *pool;
	const struct opf_pool_volume *volume;
	unsigned index; /* In the pool's state, once the volume is identified. */
	enum opf_member_state state;
	struct opf_host *host;
	struct opf_info info;
	STAILQ_HEAD(, opf_member_command) waiting;
	unsigned load;	      /* Its commands that wait or are outstanding. */
	uint64_t credit_used; /* By its outstanding TC commands. */
	int fault;	      /* The status of a write or a flush that has failed. */
	bool is_lent;	      /* A thread uses the host without the lock. */
	uint64_t reconnects, answered_ns, dropped_ns;
	uint64_t written, flushed; /* Counts of completed writes. */
	/* Its label, as it was last read or written. */
	uint8_t blocks[OPF_POOL_LABEL_BLOCKS][OPF_POOL_BLOCK];
	struct opf_pool_label label;
	uint64_t old_session; /* Ours, when it was dropped. */
	unsigned refusals;    /* How often it could not be taken back. */
	char why[512];	      /* Why it is absent. */
	struct opf_member_command probe;
	uint8_t probed[OPF_POOL_BLOCK];
};

/* Both leave the reason for a failure in the member's `why`. */
int opf_member_connect(struct opf_member *member);
int opf_member_list_sessions(struct opf_member *member, struct opf_sessions *sessions);
/* Its commands fail. Returns `error`. */
int opf_member_hang_up(struct opf_member *member, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Goes on without it, if the pool can. */
bool opf_member_drop(struct opf_member *member, const char *reason);
/* Sends them and waits for all. Returns the first status that is not 0. */
int opf_members_run(struct opf_pool *pool, struct opf_member_command *commands, size_t count);
/* The thread that receives completions, and keeps the connections alive. */
void *opf_members_poll(void *pool);
/* Use these in place of pthread's, since they wake the threads whose commands have completed. */
void opf_pool_unlock(struct opf_pool *pool);
void opf_pool_await_change(struct opf_pool *pool);

/* witness.c */

struct opf_witness {
	int fd; /* -1 if this machine cannot keep a note. */
	struct opf_witness_note note;
};

/* Reads the note. If it `locks`, it returns -EBUSY while another process has done so. */
int opf_witness_open(struct opf_witness *witness, uint64_t pool, bool locks);
/* Fails only if an earlier note may remain. It needs no lock. */
int opf_witness_write(struct opf_witness *witness, struct opf_witness_note note);
void opf_witness_close(struct opf_witness *witness);

/* pool.c */

/* A write or a resync that is under way. */
struct opf_pool_writer {
	const struct opf_pool_io *ios;
	size_t count;
	bool is_resync;
	TAILQ_ENTRY(opf_pool_writer) link;
};

struct opf_pool {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct opf_pool_config config;
	struct opf_member volumes[OPF_POOL_MAX_MEMBERS]; /* In the order of the file. */
	struct opf_member *members[OPF_POOL_MAX_MEMBERS];
	uint32_t targets[OPF_POOL_MAX_MEMBERS];
	struct opf_layout layout;
	struct opf_witness witness;
	uint32_t term;

	struct opf_pool_state wanted;
	/* Its dirty segments and stale members are sure to be so on the volumes. */
	struct opf_pool_state stored;
	uint32_t maybe_stale; /* The members that some volume may call stale. */
	bool is_settling;

	struct opf_segment_set touched; /* Written since the last sweep. */
	struct opf_segment_set behind;	/* One copy must be made from the other. */
	TAILQ_HEAD(, opf_pool_writer) writers;
	uint64_t drops, used_ns;
	unsigned turn;

	int epoll_fd, wake_fd;
	SLIST_HEAD(, opf_batch) finished;
	bool is_open; /* Until then no member can be dropped, and nothing reconnects. */
	bool is_polling, is_mending, is_closing, stops_polling;
	int error;
	char why[OPF_POOL_WHY_SIZE];
};

/* Connects to the volumes that answer. Returns the pool locked, and perhaps failed, or NULL. */
struct opf_pool *opf_pool_connect(const char *path);
/* Frees it. Returns its error, and copies the reason unless `why` is NULL. */
int opf_pool_disconnect(struct opf_pool *pool, char *why);
/* The first failure ends all I/O. Returns its error. */
int opf_pool_fail(struct opf_pool *pool, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

static inline bool opf_member_is_stale(const struct opf_member *member)
{
	return member->pool->wanted.stale >> member->index & 1;
}

/* Whether its data may be read. */
static inline bool opf_member_is_current(const struct opf_member *member)
{
	return member->state == OPF_MEMBER_UP && !opf_member_is_stale(member);
}

/* survey.c */

/* What the volumes' labels say. */
struct opf_survey {
	struct opf_pool_state state; /* The latest, or all zeros. */
	uint32_t count;		     /* Of members, with those that are to be added. */
	uint32_t present;	     /* They are connected, and have what the state says. */
	uint32_t newcomers;	     /* Their volumes have never been in the pool. */
	uint32_t term;		     /* The highest of any header. */
};

/* Reads the labels of the volumes that are connected, and gives each volume its index. */
int opf_pool_survey(struct opf_pool *pool, bool takes_newcomers, struct opf_survey *survey);
/* Why the member is not current, or NULL if it is. */
const char *opf_survey_trouble(const struct opf_survey *survey, const struct opf_member *member);
/* Returns 0, or fails the pool with the reason why it cannot be opened. */
int opf_survey_check(struct opf_pool *pool, const struct opf_survey *survey, bool is_forced);

/* grow.c */

/* Makes sure that the newcomers hold no data, or else erases their first blocks. */
int opf_pool_admit(struct opf_pool *pool, const struct opf_survey *survey, bool erases);
/* Makes mirrors of the space that the members which are up have left. */
int opf_pool_grow(struct opf_pool *pool);

/* owner.c. A member whose label cannot be read or written is dropped, or else fails the pool. */

int opf_member_read_label(struct opf_member *member);
/* Whether its label is missing, or older than the pool knows it to have been. */
bool opf_member_has_forgotten(const struct opf_member *member, const struct opf_pool_state *state);
/*
 * Returns 0 if the session in its header can write no more, -EBUSY if it can, -EAGAIN if it may be
 * about to reconnect, -ENOTSUP if the target cannot tell, or another negative errno.
 */
int opf_member_check_owner(struct opf_member *member, bool is_forced);
/* Makes it up, unless its header has changed since it was read. */
int opf_member_claim(struct opf_member *member);
int opf_member_reclaim(struct opf_member *member);
void opf_member_release(struct opf_member *member);

/* state.c */

/* Whether every member that is not stored as stale is up. */
bool opf_pool_is_writable(const struct opf_pool *pool);
/* Takes one step towards that, and towards storing the wanted state, or waits for one. */
void opf_pool_settle(struct opf_pool *pool);
/* Stores the wanted state, even if it has not changed. */
int opf_pool_store(struct opf_pool *pool);

/* io.c */

/* Waits for the earlier writers that it conflicts with. */
void opf_pool_begin_write(struct opf_pool *pool, struct opf_pool_writer *writer);
void opf_pool_end_write(struct opf_pool *pool, struct opf_pool_writer *writer);
void opf_writer_collect(const struct opf_pool *pool, const struct opf_pool_writer *writer,
			struct opf_segment_set *set);
int opf_pool_flush_members(struct opf_pool *pool);

/* balance.c */

/* Whether the limiter lets the command go now. If so, it has taken its credit. */
bool opf_member_take_credit(struct opf_member_command *command);
/* The copy of the mirror that gets a read: 0, 1, or -1 if neither can be read now. */
int opf_pool_choose_copy(struct opf_pool *pool, const struct opf_placed_mirror *mirror);

/* resync.c */

/* Makes alike the dirty segments that have no stale copy, as a crash may have left them. */
int opf_pool_reconcile(struct opf_pool *pool);
/* Marks as clean the segments that have not been written since the last sweep. */
void opf_pool_sweep(struct opf_pool *pool);
/* The thread that sweeps, takes back members that have returned, and brings them up to date. */
void *opf_pool_mend(void *pool);

#endif
