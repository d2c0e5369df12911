#include "target/copy/copy.h"

#include "spdk/log.h"
#include "spdk/string.h"

#include "target/transport/transport.h"

/* Each has 6 MiB of buffers. */
#define MAX_COPIES 16

struct opf_copy_list opf_copies = TAILQ_HEAD_INITIALIZER(opf_copies);

/* Each step calls this once, when it has ended. */
static void go_on(void *argument, int rc, const char *why);

static void note_failure(struct opf_copy *copy, int rc, const char *why)
{
	if (rc && !copy->rc) {
		copy->rc = rc;
		snprintf(copy->why, sizeof(copy->why), "%s", why ?: spdk_strerror(-rc));
	}
}

/* Preparing the destination */

static void standby_made(void *argument, int rc, const char *why)
{
	struct opf_copy *copy = argument;

	opf_device_put(copy->device);
	go_on(copy, rc, why);
}

static void make_standby(struct opf_copy *copy)
{
	opf_volume_create_standby(copy->device, copy->source, copy, &copy->destination,
				  standby_made, copy);
}

static void committed(struct opf_commit *commit, int rc)
{
	struct opf_copy *copy = opf_container_of(commit, struct opf_copy, commit);
	bool has_lost = copy->failed_syncs != opf_device_failed_syncs(copy->destination->device);

	go_on(copy, has_lost ? -EIO : rc, "its destination cannot be flushed");
}

/* That flushes the device too. */
static void write_label(struct opf_copy *copy)
{
	copy->commit.done = committed;
	opf_device_commit(copy->destination->device, &copy->commit);
}

static void cleared(struct opf_clear *clear, int rc)
{
	go_on(opf_container_of(clear, struct opf_copy, clear), rc,
	      "its destination cannot be cleared");
}

static void clear_destination(struct opf_copy *copy)
{
	struct opf_volume *volume = copy->destination;

	copy->clear = (struct opf_clear){
		.desc = volume->device->desc,
		.channel = volume->device->channel,
		.volume = volume,
		.length = volume->is_blank ? 0 : volume->entry->size,
		.cancelled = &copy->is_cancelled,
		.done = cleared,
	};
	volume->is_blank = false;
	opf_clear_start(&copy->clear);
}

/* The source's hosts */

static void pause_hosts(struct opf_copy *copy)
{
	copy->is_paused = true;
	copy->pause = (struct opf_pause){.volume = copy->source, .done = go_on, .argument = copy};
	opf_pause_begin(&copy->pause);
}

static void resume_hosts(struct opf_copy *copy)
{
	if (!copy->is_paused)
		return go_on(copy, 0, NULL);
	copy->is_paused = false;
	opf_pause_end(&copy->pause);
}

/* The copier */

static void take_step(struct opf_copy *copy);

static void wake(struct opf_copy *copy)
{
	if (copy->awaits_copier) {
		copy->awaits_copier = false;
		take_step(copy);
	}
}

static void copier_changed(void *copier)
{
	wake(opf_container_of(copier, struct opf_copy, copier));
}

static void start_copier(struct opf_copy *copy)
{
	copy->copier.changed = copier_changed;
	if (!opf_copier_init(&copy->copier, copy->source, copy->destination, copy->mode))
		return go_on(copy, -ENOMEM, NULL);
	copy->has_started = true;
	opf_cores_call(copy->copier.core, opf_copier_start, &copy->copier);
	if (copy->source)
		copy->source->copier = &copy->copier;
	go_on(copy, 0, NULL);
}

static void await_sync(struct opf_copy *copy)
{
	if (copy->copier.has_ended || (copy->copier.is_synced && copy->may_finish))
		go_on(copy, 0, NULL);
	else
		copy->awaits_copier = true;
}

static void finish_copier(struct opf_copy *copy)
{
	opf_cores_call(copy->copier.core, opf_copier_finish, &copy->copier);
	go_on(copy, 0, NULL);
}

static void await_end(struct opf_copy *copy)
{
	if (!copy->has_started)
		return go_on(copy, 0, NULL);
	if (copy->copier.has_ended)
		return go_on(copy, copy->copier.rc, copy->copier.why);
	copy->awaits_copier = true;
	if (copy->rc)
		opf_cores_send(copy->copier.core, opf_copier_cancel, &copy->copier);
}

static void copier_closed(void *copy)
{
	go_on(copy, 0, NULL);
}

static void close_destination(void *argument)
{
	struct opf_copy *copy = argument;

	if (copy->destination)
		opf_copy_channel_close(&copy->copier.destination, copier_closed, copy);
	else
		copier_closed(copy);
}

/* The message to the copier's core follows every host's last, and its answer the copier's last. */
static void close_source(struct opf_core_iter *iter)
{
	struct opf_copy *copy = opf_container_of(iter, struct opf_copy, iter);

	if (copy->source)
		opf_copy_channel_close(&copy->copier.source, close_destination, copy);
	else
		close_destination(copy);
}

static void close_copier(struct opf_copy *copy)
{
	if (!copy->has_started)
		return go_on(copy, 0, NULL);
	copy->is_stopping = true;
	if (copy->source)
		copy->source->copier = NULL;
	copy->iter = (struct opf_core_iter){.done = close_source};
	opf_for_each_core(&copy->iter);
}

/* The outcome */

static void recorded_whole(struct opf_commit *commit, int rc)
{
	struct opf_copy *copy = opf_container_of(commit, struct opf_copy, commit);

	if (rc)
		copy->destination->entry->is_incomplete = true;
	else
		opf_volume_unclaim(copy->destination);
	go_on(copy, rc, "its destination's label cannot be written");
}

static void record_whole(struct opf_copy *copy)
{
	struct opf_volume *volume = copy->destination;

	volume->entry->is_incomplete = false;
	volume->loss = OPF_LOSS_NONE;
	memcpy(volume->entry->origin, &copy->id, sizeof(volume->entry->origin));
	copy->commit.done = recorded_whole;
	opf_device_commit(volume->device, &copy->commit);
}

static void switch_devices(struct opf_copy *copy)
{
	copy->move = (struct opf_move){.volume = copy->source,
				       .standby = copy->destination,
				       .failed_syncs = copy->failed_syncs,
				       .done = go_on,
				       .argument = copy};
	opf_move_switch(&copy->move);
}

static void discard_standby(struct opf_copy *copy)
{
	if (copy->destination)
		opf_volume_discard(copy->destination, go_on, copy);
	else
		go_on(copy, 0, NULL);
}

static void free_copy(struct opf_copy *copy)
{
	TAILQ_REMOVE(&opf_copies, copy, link);
	copy->deleted(copy->argument, 0, NULL);
	free(copy);
}

static void end(struct opf_copy *copy)
{
	if (copy->rc && copy->rc != -ECANCELED)
		SPDK_ERRLOG("A copy has failed: %s\n", copy->why);
	opf_copier_fini(&copy->copier);
	if (copy->copier.stream.fd >= 0)
		close(copy->copier.stream.fd);
	opf_volume_leave_copy(copy->source);
	opf_volume_leave_copy(copy->destination);
	copy->is_over = true;
	if (copy->deleted)
		free_copy(copy);
}

/* The steps */

enum {
	READS = 1 << 0,	  /* Its source is a volume. */
	FILLS = 1 << 1,	  /* Its destination is a volume that has a name of its own. */
	MIRRORS = 1 << 2, /* Its mode is MIRROR. */
	MOVES = 1 << 3,
	ALL = 1 << 4,
	ALWAYS = 1 << 5, /* It is taken after a failure too. */
};

static const struct step {
	void (*take)(struct opf_copy *copy);
	unsigned when;
} steps[] = {
	{make_standby, MOVES},
	{write_label, FILLS},
	{clear_destination, FILLS},
	{pause_hosts, READS},
	{start_copier, ALL},
	{resume_hosts, ALL | ALWAYS},
	{await_sync, MIRRORS},
	{write_label, MOVES}, /* So that little is left to flush while the hosts wait. */
	{pause_hosts, MIRRORS},
	{finish_copier, MIRRORS},
	{await_end, ALL | ALWAYS},
	{close_copier, ALL | ALWAYS},
	{write_label, FILLS},
	{record_whole, FILLS},
	{switch_devices, MOVES},
	{discard_standby, MOVES | ALWAYS},
	{resume_hosts, ALL | ALWAYS},
	{end, ALL | ALWAYS},
};

static bool is_due(const struct opf_copy *copy, const struct step *step)
{
	unsigned kind =
		ALL | (copy->source ? READS : 0) | (copy->mode == OPF_COPY_MIRROR ? MIRRORS : 0);

	kind |= copy->device ? MOVES : copy->destination ? FILLS : 0;
	return step->when & kind && (!copy->rc || step->when & ALWAYS);
}

static void take_step(struct opf_copy *copy)
{
	while (!is_due(copy, &steps[copy->step]))
		copy->step++;
	steps[copy->step].take(copy);
}

static void go_on(void *argument, int rc, const char *why)
{
	struct opf_copy *copy = argument;

	note_failure(copy, rc, why);
	copy->step++;
	take_step(copy);
}

/* What others ask for */

struct opf_copy *opf_copy_find(const struct spdk_uuid *id)
{
	struct opf_copy *copy;

	TAILQ_FOREACH(copy, &opf_copies, link) {
		if (spdk_uuid_compare(&copy->id, id) == 0)
			break;
	}
	return copy;
}

static unsigned running_copies(void)
{
	const struct opf_copy *copy;
	unsigned count = 0;

	TAILQ_FOREACH(copy, &opf_copies, link)
		count += !copy->is_over;
	return count;
}

static bool is_taken(const struct opf_volume *volume)
{
	return volume && (volume->copy || volume->busy || volume->withdrawing);
}

static const char *why_no_move(const struct opf_volume *source, const struct opf_device *device)
{
	const struct opf_device_kind *kind = &device->kind;

	if (device == source->device)
		return "the volume is on that device";
	if (kind->has_queue_per_core && !kind->has_queue_per_core(device->bdev) &&
	    (source->core != device->core || source->spread))
		return "that drive has too few queues for the cores that serve the volume";
	return NULL;
}

static int check(const struct opf_copy_request *request, const char **why)
{
	const struct opf_volume *source = request->source, *destination = request->destination;

	if (is_taken(source) || is_taken(destination) || running_copies() == MAX_COPIES)
		return *why = "a volume is busy, or the target has as many copies as it may",
		       -EBUSY;
	if (!opf_reactor.group)
		*why = "a copy needs the transport OPF";
	else if (source && source->entry->is_incomplete)
		*why = "the source is incomplete";
	else if (source && destination &&
		 (source == destination || source->entry->size > destination->entry->size))
		*why = "the destination must be another volume, and at least as large";
	else if (source && !(*why = opf_pause_why_not(source)) && request->device)
		*why = why_no_move(source, request->device);
	return *why ? -EINVAL : 0;
}

static int take_ends(struct opf_copy *copy, const char *socket, const char **why)
{
	int rc = socket ? opf_stream_connect(&copy->copier.stream, socket) : 0;

	if (rc)
		*why = "the socket cannot be reached";
	else if (copy->destination)
		rc = opf_volume_set_incomplete(copy->destination, why);
	if (rc && copy->copier.stream.fd >= 0)
		close(copy->copier.stream.fd);
	return rc;
}

int opf_copy_start(const struct opf_copy_request *request, const char **why)
{
	struct opf_volume *source = request->source, *destination = request->destination;
	struct opf_device *device = destination ? destination->device : request->device;
	int rc = check(request, why);
	struct opf_copy *copy;

	if (rc || !(copy = calloc(1, sizeof(*copy))))
		return rc ?: -ENOMEM;
	copy->id = request->id;
	copy->size = (source ?: destination)->entry->size;
	copy->source = source;
	copy->destination = destination;
	copy->device = request->device;
	copy->mode = request->device || request->mirrors ? OPF_COPY_MIRROR : OPF_COPY_INSTANT;
	copy->may_finish = request->device;
	copy->failed_syncs = device ? opf_device_failed_syncs(device) : 0;
	copy->copier.stream.fd = -1;
	if ((rc = take_ends(copy, request->socket, why))) {
		free(copy);
		return rc;
	}
	if (source)
		source->copy = copy;
	if (destination)
		destination->copy = copy;
	if (copy->device)
		copy->device->users++;
	TAILQ_INSERT_TAIL(&opf_copies, copy, link);
	take_step(copy);
	return 0;
}

void opf_copy_finish(struct opf_copy *copy)
{
	copy->may_finish = true;
	wake(copy);
}

void opf_copy_fail(struct opf_copy *copy, int rc, const char *why)
{
	if (copy->is_over || copy->is_stopping)
		return;
	note_failure(copy, rc, why);
	copy->is_cancelled = true;
	if (copy->has_started)
		opf_cores_send(copy->copier.core, opf_copier_cancel, &copy->copier);
}

void opf_copy_delete(struct opf_copy *copy, opf_done_fn done, void *argument)
{
	if (copy->deleted)
		return done(argument, -EBUSY, "the copy is being deleted");
	copy->deleted = done;
	copy->argument = argument;
	if (copy->is_over)
		free_copy(copy);
	else
		opf_copy_fail(copy, -ECANCELED, "it was cancelled");
}
