#include "target/volume/wipe.h"

#include "target/volume/volume.h"

#define FIRST_STEP (64 * OPF_MIB)
#define STEP_SECONDS 5.0
#define MAX_GROWTH 64.0

static uint64_t size_after_step(const struct opf_wipe *wipe)
{
	uint64_t size = wipe->volume->entry->size, extent = wipe->volume->device->label.extent_size;

	return opf_max((size - opf_min(size, wipe->step)) / extent * extent, wipe->until);
}

static void next_step(struct opf_wipe *wipe);

static void recorded(struct opf_commit *commit, int rc)
{
	struct opf_wipe *wipe = opf_container_of(commit, struct opf_wipe, commit);
	double seconds = (opf_clock_ns() - wipe->began_ns) / 1e9;

	if (rc)
		return wipe->done(wipe, rc, "cannot write the label");
	wipe->step = opf_max(wipe->step * opf_min(STEP_SECONDS / seconds, MAX_GROWTH), FIRST_STEP);
	next_step(wipe);
}

static void cleared(struct opf_clear *clear, int rc)
{
	struct opf_wipe *wipe = opf_container_of(clear, struct opf_wipe, clear);
	struct opf_volume *volume = wipe->volume;
	uint64_t size = size_after_step(wipe);

	if (!rc && wipe->failed_syncs != opf_device_failed_syncs(volume->device))
		rc = -EIO;
	volume->device->wipe_has_failed = rc;
	if (rc)
		return wipe->done(wipe, rc, "cannot write zeros to the device");
	if (size) {
		opf_label_resize(&volume->device->label, volume->entry, size);
	} else {
		opf_label_remove(&volume->device->label, volume->entry);
		volume->entry = NULL;
	}
	wipe->commit.done = recorded;
	opf_device_commit(volume->device, &wipe->commit);
}

static void next_step(struct opf_wipe *wipe)
{
	const struct opf_volume *volume = wipe->volume;

	if (!volume->entry || volume->entry->size <= wipe->until)
		return wipe->done(wipe, 0, NULL);
	wipe->began_ns = opf_clock_ns();
	wipe->failed_syncs = opf_device_failed_syncs(volume->device);
	wipe->clear = (struct opf_clear){
		.volume = volume,
		.offset = size_after_step(wipe),
		.length = volume->entry->size - size_after_step(wipe),
		.done = cleared,
	};
	opf_device_erase(volume->device, &wipe->clear);
}

void opf_wipe_start(struct opf_wipe *wipe)
{
	wipe->step = FIRST_STEP;
	next_step(wipe);
}
