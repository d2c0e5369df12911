#include "target/transport/queue_limits.h"

#include "target/rpc/rpc.h"

/* Descriptors kept for RPCs and devices. SPDK serves 64 RPC connections at once. */
#define RESERVED 80
/* Those, and what the process has open for itself. */
#define NOT_FOR_QUEUES 192
/* The kernel's table for this many takes half a megabyte. */
#define PREALLOCATED 65536

struct opf_queue_limit {
	LIST_ENTRY(opf_queue_limit) link;
	uint32_t queues;
	char name[];
};

static LIST_HEAD(, opf_queue_limit) limits;
static uint32_t all_queues;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The limit is read each time, so that prlimit(1) takes effect on a running target. */
static uint32_t descriptors(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? 0 : opf_min(limit.rlim_cur, INT_MAX);
}

void opf_descriptors_preallocate(int any_fd)
{
	int highest = fcntl(any_fd, F_DUPFD_CLOEXEC, opf_min(descriptors(), PREALLOCATED) - 1);

	if (highest >= 0)
		close(highest);
}

/* Linux hands out the lowest free descriptor, so a high number means that few are left. */
bool opf_descriptor_is_reserved(int fd)
{
	return (uint32_t)fd + RESERVED >= descriptors();
}

static uint32_t room_beside(uint32_t queues)
{
	int64_t unused = (int64_t)descriptors() - NOT_FOR_QUEUES - all_queues;

	return unused > queues ?
		       opf_min((unused - queues + 1) / 2, OPF_MAX_SUBSYSTEM_QUEUES - queues) :
		       0;
}

static struct opf_queue_limit *find(const char *name)
{
	struct opf_queue_limit *limit;

	LIST_FOREACH(limit, &limits, link) {
		if (strcmp(limit->name, name) == 0)
			break;
	}
	return limit;
}

static struct opf_queue_limit *add(const char *name)
{
	struct opf_queue_limit *limit = calloc(1, sizeof(*limit) + strlen(name) + 1);

	if (limit) {
		strcpy(limit->name, name);
		LIST_INSERT_HEAD(&limits, limit, link);
	}
	return limit;
}

struct opf_queue_limit *opf_queue_limits_acquire(const char *name)
{
	struct opf_queue_limit *limit;

	pthread_mutex_lock(&lock);
	limit = find(name);
	limit = room_beside(limit ? limit->queues : 0) ? limit ?: add(name) : NULL;
	if (limit) {
		limit->queues++;
		all_queues++;
	}
	pthread_mutex_unlock(&lock);
	return limit;
}

bool opf_queue_limits_release(struct opf_queue_limit *limit)
{
	bool was_last;

	pthread_mutex_lock(&lock);
	all_queues--;
	if ((was_last = !--limit->queues)) {
		LIST_REMOVE(limit, link);
		free(limit);
	}
	pthread_mutex_unlock(&lock);
	return was_last;
}

bool opf_queue_limits_has(const char *name)
{
	bool has;

	pthread_mutex_lock(&lock);
	has = find(name);
	pthread_mutex_unlock(&lock);
	return has;
}

uint32_t opf_queue_limits_room(const struct opf_queue_limit *limit)
{
	uint32_t room;

	pthread_mutex_lock(&lock);
	room = limit ? room_beside(limit->queues) : 0;
	pthread_mutex_unlock(&lock);
	return room;
}

static void rpc_queue_limits(struct spdk_jsonrpc_request *request,
			     const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);
	const struct opf_queue_limit *limit;

	(void)params;
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint32(w, "descriptors", descriptors());
	pthread_mutex_lock(&lock);
	spdk_json_write_named_uint32(w, "queues", all_queues);
	spdk_json_write_named_object_begin(w, "at_limit");
	LIST_FOREACH(limit, &limits, link) {
		if (!room_beside(limit->queues))
			spdk_json_write_named_uint32(w, limit->name, limit->queues);
	}
	pthread_mutex_unlock(&lock);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("opf_queue_limits", rpc_queue_limits, SPDK_RPC_RUNTIME)
