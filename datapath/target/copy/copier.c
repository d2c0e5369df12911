#include "target/copy/copier.h"

#include "spdk/env.h"
#include "spdk/string.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"

/* A mirror is in sync with so many chunks left. They are copied while its hosts wait. */
#define SYNCED_CHUNKS 64
/* The copy fails before a host's write can time out. */
#define HOLD_NS (10 * OPF_NS_PER_S)

static __thread LIST_HEAD(, opf_copier) copiers;

static struct opf_copy_task *task_of(struct opf_copy_io *io)
{
	return opf_container_of(io, struct opf_copy_task, io);
}

static struct opf_copy_span *span_of(const struct opf_copy_task *task)
{
	return &task->copier->map.spans[task - task->copier->tasks];
}

bool opf_copier_init(struct opf_copier *copier, const struct opf_volume *source,
		     const struct opf_volume *destination, enum opf_copy_mode mode)
{
	const struct opf_volume *first = source ?: destination;

	opf_copy_channel_init(&copier->source, source);
	opf_copy_channel_init(&copier->destination, destination);
	copier->core = first->device->core;
	STAILQ_INIT(&copier->unsent);
	TAILQ_INIT(&copier->held);
	copier->buffers = spdk_dma_malloc(OPF_COPY_SPANS * OPF_COPY_CHUNK, 4 * OPF_KIB, NULL);
	for (unsigned i = 0; copier->buffers && i < OPF_COPY_SPANS; i++) {
		copier->tasks[i].copier = copier;
		copier->tasks[i].io.origin = copier->core;
		copier->tasks[i].io.buffer = copier->buffers + i * OPF_COPY_CHUNK;
	}
	return copier->buffers && opf_copy_map_init(&copier->map, mode, first->entry->size);
}

void opf_copier_fini(struct opf_copier *copier)
{
	spdk_dma_free(copier->buffers);
	opf_copy_map_fini(&copier->map);
}

/* Ending */

static void release(struct opf_held_io *held)
{
	struct spdk_thread *thread = spdk_bdev_io_get_thread(spdk_bdev_io_from_ctx(held));
	uint32_t core = held->core;

	if (thread == spdk_get_thread())
		return held->release(held);
	opf_worker_send(thread, held->release, held);
	opf_wake(core);
}

static void end(struct opf_copier *copier)
{
	LIST_REMOVE(copier, link);
	copier->has_ended = true;
	opf_cores_send(opf_main_core, copier->changed, copier);
}

static void take_task(struct opf_copy_task *task)
{
	task->is_busy = true;
	task->copier->busy++;
}

static void free_task(struct opf_copy_task *task)
{
	struct opf_copier *copier = task->copier;

	*span_of(task) = (struct opf_copy_span){0};
	task->is_busy = false;
	copier->should_serve = true;
	if (!--copier->busy && copier->rc)
		end(copier);
}

/* The hosts go on at once, and the copier ends when its own I/O has. */
static void fail(struct opf_copier *copier, int rc, const char *why)
{
	struct opf_copy_task *task;
	struct opf_held_io *held;

	if (copier->rc || copier->has_ended)
		return;
	copier->rc = rc;
	copier->why = rc == -ESHUTDOWN ? "the target is stopping" : why;
	copier->busy++;
	while ((held = TAILQ_FIRST(&copier->held))) {
		TAILQ_REMOVE(&copier->held, held, link);
		release(held);
	}
	while ((task = STAILQ_FIRST(&copier->unsent))) {
		STAILQ_REMOVE_HEAD(&copier->unsent, link);
		free_task(task);
	}
	if (copier->receiving)
		free_task(copier->receiving);
	if (!--copier->busy)
		end(copier);
}

/* A task's way */

static void written(struct opf_copy_io *io)
{
	if (io->rc)
		fail(task_of(io)->copier, io->rc, "a write to its destination has failed");
	free_task(task_of(io));
}

static void write_task(struct opf_copy_task *task)
{
	task->io.kind = OPF_KIND_WRITE;
	task->io.begin = NULL;
	task->io.done = written;
	opf_copy_channel_submit(&task->copier->destination, &task->io);
}

static bool needs_no_write(const struct opf_copy_task *task)
{
	const uint8_t *data = task->io.buffer;

	return span_of(task)->is_first && opf_is_zero(data, task->io.length);
}

static void was_read(struct opf_copy_io *io)
{
	struct opf_copy_task *task = task_of(io);
	struct opf_copier *copier = task->copier;

	if (io->rc)
		fail(copier, io->rc, "a read of its source has failed");
	if (copier->rc || !io->length)
		return free_task(task);
	opf_copy_map_read(&copier->map, span_of(task));
	copier->should_serve = true;
	if (!copier->destination.volume)
		STAILQ_INSERT_TAIL(&copier->unsent, task, link);
	else if (needs_no_write(task))
		free_task(task);
	else
		write_task(task);
}

static void read_task(struct opf_copy_task *task, enum opf_copy_urgency urgency)
{
	take_task(task);
	task->io.kind = OPF_KIND_READ;
	task->io.urgency = urgency;
	task->io.done = was_read;
	opf_copy_channel_submit(&task->copier->source, &task->io);
}

/* The sweep takes a chunk only when its turn has come, so that no host waits for that turn. */
static void take_chunk(struct opf_copy_io *io)
{
	struct opf_copier *copier = task_of(io)->copier;
	struct opf_copy_span *span = span_of(task_of(io));

	copier->awaiting_chunk--;
	if (!copier->rc)
		opf_copy_map_sweep(&copier->map, span);
	io->offset = span->offset;
	io->length = span->length;
}

static struct opf_copy_task *idle_sweep_task(struct opf_copier *copier)
{
	for (unsigned i = 0; i < OPF_SWEEP_SPANS; i++) {
		if (!copier->tasks[i].is_busy)
			return &copier->tasks[i];
	}
	return NULL;
}

static void sweep(struct opf_copier *copier)
{
	struct opf_copy_task *task;

	while (!copier->rc && copier->awaiting_chunk < copier->map.left &&
	       (task = idle_sweep_task(copier))) {
		copier->awaiting_chunk++;
		task->io.length = OPF_COPY_CHUNK;
		task->io.begin = take_chunk;
		read_task(task, copier->is_finishing ? OPF_COPY_UNDER_CEILING : OPF_COPY_IN_TURN);
	}
}

/* Hosts' commands */

static void add_held(void *argument)
{
	struct opf_held_io *held = argument;
	struct opf_copier *copier = held->copier;

	if (copier->rc || copier->has_ended)
		return release(held);
	held->served_ns = opf_reactor.engine.now_ns;
	TAILQ_INSERT_TAIL(&copier->held, held, link);
	copier->should_serve = true;
	opf_reactor_stay_awake();
}

/* A mirror repeats only a write's own bytes, and those have been under the ceiling once. */
static enum opf_copy_urgency urgency_of(const struct opf_copier *copier, bool is_clear)
{
	const struct opf_request *req = opf_reactor.submitting;
	bool is_urgent = copier->map.mode == OPF_COPY_MIRROR || (req && opf_request_is_urgent(req));

	return is_urgent && !is_clear ? OPF_COPY_AT_ONCE : OPF_COPY_UNDER_CEILING;
}

bool opf_copier_hold(struct opf_copier *copier, struct spdk_bdev_io *io, void (*then)(void *held))
{
	struct opf_held_io *held = (struct opf_held_io *)io->driver_ctx;
	uint64_t offset = opf_bdev_io_offset(io), length = opf_bdev_io_length(io);
	bool is_clear = io->type != SPDK_BDEV_IO_TYPE_WRITE;

	if (!opf_copy_map_concerns(&copier->map, offset, length))
		return false;
	held->demand = (struct opf_copy_demand){offset, offset + length, offset, is_clear};
	held->copier = copier;
	held->urgency = urgency_of(copier, is_clear);
	held->core = spdk_env_get_current_core();
	held->release = then;
	opf_cores_call(copier->core, add_held, held);
	return true;
}

static void serve_one(struct opf_copier *copier, struct opf_held_io *held)
{
	const uint64_t before = held->demand.next;
	const struct opf_copy_span *span = opf_copy_map_serve(&copier->map, &held->demand);
	struct opf_copy_task *task = span ? &copier->tasks[span - copier->map.spans] : NULL;
	const enum opf_copy_urgency urgency = held->urgency;

	if (opf_copy_map_has_met(&copier->map, &held->demand)) {
		TAILQ_REMOVE(&copier->held, held, link);
		release(held);
	} else if (held->demand.next != before) {
		TAILQ_REMOVE(&copier->held, held, link);
		TAILQ_INSERT_TAIL(&copier->held, held, link);
		held->served_ns = opf_reactor.engine.now_ns;
		copier->should_serve = true;
	}
	if (task) {
		task->io.offset = span->offset;
		task->io.length = span->length;
		task->io.begin = NULL;
		read_task(task, urgency);
	}
}

/* Each gets one step in turn, so that a long clear holds up no write. */
static void serve_held(struct opf_copier *copier)
{
	struct opf_held_io *held = TAILQ_FIRST(&copier->held), *next;
	const struct opf_held_io *last = TAILQ_LAST(&copier->held, opf_held_io_list);

	if (held && opf_reactor.engine.now_ns > held->served_ns + HOLD_NS)
		return fail(copier, -ETIMEDOUT,
			    "its destination is too slow for the hosts' writes");
	if (!copier->should_serve)
		return;
	copier->should_serve = false;
	for (; held && !copier->rc; held = next) {
		next = held == last ? NULL : TAILQ_NEXT(held, link);
		serve_one(copier, held);
	}
}

/* The stream */

/* Whether a whole record has passed. */
static bool has_passed(struct opf_copier *copier, int rc)
{
	if (rc && rc != -EAGAIN)
		fail(copier, rc, "its stream has broken off");
	if (!rc || copier->stream.moved)
		opf_reactor_stay_awake();
	return !rc;
}

static void send_next(struct opf_copier *copier)
{
	struct opf_copy_task *task = STAILQ_FIRST(&copier->unsent);
	struct opf_stream *stream = &copier->stream;

	if (task && !stream->moved)
		stream->record = (struct opf_record){task->io.offset, task->io.length,
						     needs_no_write(task) ? OPF_RECORD_ZEROS :
									    OPF_RECORD_DATA};
	if (task && has_passed(copier, opf_stream_send(stream, task->io.buffer))) {
		STAILQ_REMOVE_HEAD(&copier->unsent, link);
		free_task(task);
	}
}

static bool send_end(struct opf_copier *copier)
{
	copier->stream.record = (struct opf_record){copier->map.size, 0, OPF_RECORD_END};
	return has_passed(copier, opf_stream_send(&copier->stream, NULL));
}

static bool fits(const struct opf_copier *copier, const struct opf_record *record)
{
	const uint64_t size = copier->map.size, offset = record->offset;

	return offset <= size && record->length <= size - offset &&
	       (offset | record->length) % copier->destination.volume->bdev.blocklen == 0 &&
	       offset % OPF_COPY_CHUNK + record->length <= OPF_COPY_CHUNK;
}

static void take_record(struct opf_copier *copier, const struct opf_record *record)
{
	struct opf_copy_task *task = copier->receiving;

	if (!fits(copier, record))
		return fail(copier, -ERANGE,
			    "its stream has a record that does not fit the volume");
	if (opf_copy_map_overlap(&copier->map, record->offset, record->offset + record->length))
		return;
	copier->receiving = NULL;
	copier->has_record = false;
	copier->is_finishing = record->type == OPF_RECORD_END;
	copier->copied = opf_max(copier->copied, record->offset + record->length);
	if (record->type != OPF_RECORD_DATA || !record->length)
		return free_task(task);
	task->io.offset = span_of(task)->offset = record->offset;
	task->io.length = span_of(task)->length = record->length;
	write_task(task);
}

static void receive_next(struct opf_copier *copier)
{
	if (!copier->receiving && (copier->receiving = idle_sweep_task(copier)))
		take_task(copier->receiving);
	if (copier->receiving && !copier->has_record)
		copier->has_record = has_passed(
			copier, opf_stream_receive(&copier->stream, copier->receiving->io.buffer));
	if (copier->has_record)
		take_record(copier, &copier->stream.record);
}

/* The poll */

static void poll_stream_source(struct opf_copier *copier)
{
	if (!copier->is_finishing)
		receive_next(copier);
	else if (!copier->busy)
		end(copier);
}

static void poll_volume_source(struct opf_copier *copier)
{
	const struct opf_copy_map *map = &copier->map;
	bool is_whole;

	serve_held(copier);
	sweep(copier);
	send_next(copier);
	copier->copied = map->size - opf_min(map->left * OPF_COPY_CHUNK, map->size);
	if (!copier->rc && !copier->is_synced && map->has_swept && map->left <= SYNCED_CHUNKS) {
		copier->is_synced = true;
		opf_cores_send(opf_main_core, copier->changed, copier);
	}
	is_whole = !copier->rc && !map->left && !copier->busy && TAILQ_EMPTY(&copier->held) &&
		   (map->mode == OPF_COPY_INSTANT || copier->is_finishing);
	if (is_whole && (copier->destination.volume || send_end(copier)))
		end(copier);
}

void opf_copiers_poll(void)
{
	struct opf_copier *copier, *next;

	LIST_FOREACH_SAFE(copier, &copiers, link, next) {
		if (!copier->rc)
			(copier->source.volume ? poll_volume_source : poll_stream_source)(copier);
	}
	opf_copy_channels_poll();
}

void opf_copiers_shut(void)
{
	struct opf_copier *copier, *next;

	LIST_FOREACH_SAFE(copier, &copiers, link, next)
		fail(copier, -ESHUTDOWN, NULL);
	opf_copy_channels_shut();
}

void opf_copier_start(void *argument)
{
	struct opf_copier *copier = argument;

	LIST_INSERT_HEAD(&copiers, copier, link);
	opf_reactor_stay_awake();
	if (!opf_reactor.group)
		fail(copier, -ESHUTDOWN, NULL);
}

void opf_copier_finish(void *copier)
{
	((struct opf_copier *)copier)->is_finishing = true;
	opf_reactor_stay_awake();
}

void opf_copier_cancel(void *copier)
{
	fail(copier, -ECANCELED, NULL);
}
