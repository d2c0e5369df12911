/* Opens a bdev as a device, by reading its label or by giving it a new one. */
#include "spdk/env.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#include "target/bdev/file.h"
#include "target/compat/compat.h"
#include "target/device/measure.h"
#include "target/tenant/core_tenant.h"
#include "target/thread/sleep.h"
#include "target/volume/move.h"

#define UNFORMATTED ":unformatted"

struct opening {
	struct opf_device *device;
	struct opf_device_options options;
	struct opf_clear clear;
	struct opf_space space;
	struct opf_commit commit;
	size_t zeroed; /* Bytes of the device's buffer. */
	unsigned copy;
	int read_rc[2];
	bool copies_differ;
	opf_done_fn done;
	void *argument;
};

static const uint8_t no_uuid[16];

struct opf_label_volume *opf_device_unformatted(const struct opf_label *label)
{
	struct opf_label_volume *first = TAILQ_FIRST(&label->volumes);

	return first && first->wiping && strcmp(first->name, UNFORMATTED) == 0 ? first : NULL;
}

static uint64_t data_size(const struct opf_label *label)
{
	return (uint64_t)label->extent_count * label->extent_size;
}

static bool fits(const struct opf_label *label, const struct spdk_bdev *bdev)
{
	return label->block_size % spdk_bdev_get_block_size(bdev) == 0 &&
	       OPF_LABEL_DATA_START + data_size(label) <= opf_bdev_size(bdev);
}

static void open_end(void *argument, int rc, const char *why)
{
	struct opening *opening = argument;

	if (rc)
		opf_device_close(opening->device);
	opf_device_put(opening->device);
	opening->done(opening->argument, rc, why);
	free(opening);
}

/* Once there is a label */

static uint64_t left_unformatted(const struct opening *opening)
{
	const struct opf_label *label = &opening->device->label;
	uint64_t wanted = opening->options.format_size, extent = label->extent_size;

	return wanted && wanted < data_size(label) ? (data_size(label) - wanted) / extent * extent :
						     0;
}

static void make_ready(void *argument, int rc, const char *why)
{
	struct opening *opening = argument;
	struct opf_device *device = opening->device;
	struct opf_label_volume *unformatted = opf_device_unformatted(&device->label);

	if (rc || device->closing)
		return open_end(opening, rc ?: -ENODEV, why);
	device->ready = true;
	opf_schedulers_set_profile(spdk_bdev_get_name(device->bdev), &device->label.profile);
	device->format_is_paused = opening->options.format_size || opening->options.pauses_format;
	opf_device_monitor_start(device);
	opf_moves_recover();
	if (unformatted && opening->options.waits)
		return opf_volume_wipe(device, unformatted, left_unformatted(opening), open_end,
				       opening);
	opf_volumes_resume_wipes(device);
	open_end(opening, 0, NULL);
}

/* A device whose label has just needed mending is left for the next time that it is opened. */
static bool should_measure(const struct opening *opening)
{
	const struct opf_device_options *options = &opening->options;
	const struct opf_device *device = opening->device;

	return options->measures && !options->pauses_format && !device->kind.is_memory &&
	       !opf_label_has_profile(&device->label) &&
	       (options->format || !opening->copies_differ);
}

/* The volumes are exposed first, so that a device which is refused for them is not measured. */
static void serve(struct opening *opening)
{
	struct opf_device *device = opening->device;
	const char *why = NULL;
	int rc = device->closing ? -ENODEV : opf_volumes_expose(device, &why);

	if (!rc && should_measure(opening))
		opf_device_measure(device, make_ready, opening);
	else
		make_ready(opening, rc, why);
}

/* One whole copy is enough to serve volumes from. */
static void label_written(struct opf_commit *commit, int rc)
{
	struct opening *opening = opf_container_of(commit, struct opening, commit);

	if (rc && opening->options.format)
		open_end(opening, rc, "cannot write the label");
	else
		serve(opening);
}

static void allocated(struct opf_space *space, int rc)
{
	struct opening *opening = opf_container_of(space, struct opening, space);

	opening->device->space_rc = rc;
	if (!opening->options.format && !opening->copies_differ)
		return serve(opening);
	opening->commit.done = label_written;
	opf_device_commit(opening->device, &opening->commit);
}

static void allocate(struct opening *opening)
{
	opening->space = (struct opf_space){.device = opening->device, .done = allocated};
	opf_space_restore(&opening->space, true);
}

/* Returns false if it has failed, and so ended the opening. */
static bool make_private(struct opening *opening)
{
	int rc = opening->device->file ? opf_file_make_private(opening->device->bdev) : 0;

	if (rc)
		open_end(opening, rc,
			 "other users can open the file, and only its owner can change that");
	return !rc;
}

/*
 * Formatting. The label is written first, and lists all the space as one volume that is being
 * wiped.
 */

static void head_erased(struct opf_clear *clear, int rc)
{
	struct opening *opening = opf_container_of(clear, struct opening, clear);

	if (rc)
		open_end(opening, rc, "cannot erase the device");
	else
		allocate(opening);
}

static void tail_erased(struct opf_clear *clear, int rc)
{
	if (rc)
		return head_erased(clear, rc);
	*clear = (struct opf_clear){.length = OPF_LABEL_DATA_START, .done = head_erased};
	opf_device_erase(opf_container_of(clear, struct opening, clear)->device, clear);
}

static bool is_half_formatted(const struct opf_device *device)
{
	return device->has_label && fits(&device->label, device->bdev) &&
	       opf_device_unformatted(&device->label) && device->label.volume_count == 1;
}

/*
 * The node looks for RAID superblocks and the like in a block device's last MiB. If a tenant could
 * write one there, the node would claim the whole device at its next boot.
 */
static uint64_t usable_size(const struct spdk_bdev *bdev)
{
	uint64_t size = opf_bdev_size(bdev);

	return opf_file_is_block_device(bdev) ? size - opf_min(size, OPF_MIB) : size;
}

static int make_label(struct opf_device *device)
{
	struct opf_label *label = &device->label;
	struct opf_label_volume *all;
	struct spdk_uuid uuid;
	int rc;

	if (device->has_label)
		opf_label_fini(label);
	spdk_uuid_generate(&uuid);
	rc = opf_label_init(label, usable_size(device->bdev), OPF_LABEL_BLOCK_SIZE, uuid.u.raw);
	device->has_label = !rc;
	rc = rc ?: opf_label_add(label, UNFORMATTED, no_uuid, data_size(label), &all);
	if (rc)
		return rc;
	all->wiping = true;
	device->first_copy = 0;
	return fits(label, device->bdev) ? 0 : -EINVAL;
}

static void format(struct opening *opening)
{
	struct opf_device *device = opening->device;
	uint64_t end;
	int rc;

	if (!make_private(opening))
		return;
	if (is_half_formatted(device) && !opening->copies_differ)
		return allocate(opening);
	if ((rc = make_label(device)))
		return open_end(
			opening, rc,
			"a device needs 9 MiB or more, in blocks of a power of two up to 4 KiB");
	end = OPF_LABEL_DATA_START + data_size(&device->label);
	opening->clear = (struct opf_clear){
		.offset = end,
		.length = opf_bdev_size(device->bdev) - end,
		.done = tail_erased,
	};
	opf_device_erase(device, &opening->clear);
}

/* Reading the label */

static const char *label_error(int rc)
{
	switch (rc) {
	case -ENODATA:
		return "the device has no label";
	case -EBADMSG:
		return "both copies of the device's label are damaged";
	case -EEXIST:
		return "one copy of its label is whole, and other data has taken the place of the "
		       "other: the device seems to be in another use";
	case -ENOTSUP:
		return "the device's label is of a later version";
	default:
		return NULL;
	}
}

/*
 * Takes the newer of the intact copies as the device's label. The other copy is written first from
 * now on.
 */
static int choose_copy(struct opening *opening)
{
	struct opf_device *device = opening->device;
	const uint8_t *newer, *other;
	uint64_t generation[2] = {0};
	int rc[2];

	for (unsigned i = 0; i < 2; i++) {
		struct opf_label label;

		rc[i] = opening->read_rc[i] ?:
				opf_label_decode(&label, device->buffer + i * OPF_LABEL_SIZE);
		if (rc[i] == -ENOTSUP || rc[i] == -ENOMEM)
			return rc[i];
		if (!rc[i]) {
			generation[i] = label.generation;
			opf_label_fini(&label);
		}
	}
	if (rc[0] && rc[1])
		return rc[0] == -ENODATA ? rc[1] : rc[0];
	device->first_copy = generation[0] > generation[1];
	opening->copies_differ = generation[0] != generation[1];
	newer = device->buffer + !device->first_copy * OPF_LABEL_SIZE;
	other = device->buffer + device->first_copy * OPF_LABEL_SIZE;
	if (rc[device->first_copy] && !opening->read_rc[device->first_copy] &&
	    !opening->options.repair && opf_label_is_foreign(other, newer))
		return -EEXIST;
	return opf_label_decode(&device->label, newer);
}

static void copies_read(struct opening *opening)
{
	struct opf_device *device = opening->device;
	int rc = choose_copy(opening);

	device->has_label = !rc;
	if (opening->options.format)
		return format(opening);
	if (rc)
		return open_end(opening, rc, label_error(rc));
	if (opf_id_is_set(opening->options.uuid.u.raw) &&
	    memcmp(&opening->options.uuid, device->label.uuid, sizeof(device->label.uuid)) != 0)
		return open_end(opening, -ENXIO, "it has the label of another device");
	if (!fits(&device->label, device->bdev))
		return open_end(opening, -EINVAL,
				"the device is smaller than its label says, or has other blocks");
	if (make_private(opening))
		allocate(opening);
}

static void read_copy(struct opening *opening);

static void copy_read(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opening *opening = argument;

	spdk_bdev_free_io(io);
	opening->read_rc[opening->copy++] = success ? 0 : -EIO;
	if (opening->copy < 2)
		read_copy(opening);
	else
		copies_read(opening);
}

static void read_copy(struct opening *opening)
{
	struct opf_device *device = opening->device;
	uint64_t at = opening->copy * OPF_LABEL_SIZE;
	int rc = spdk_bdev_read(device->desc, device->channel, device->buffer + at, at,
				OPF_LABEL_SIZE, copy_read, opening);

	if (rc && opening->options.format)
		format(opening);
	else if (rc)
		open_end(opening, rc, rc == -EINVAL ? label_error(-ENODATA) : NULL);
}

/*
 * SPDK's memory device is one buffer that never moves, so the address from a zero-copy request
 * stays valid, and the request need not be ended.
 */
static void memory_mapped(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opening *opening = argument;

	if (success && io->u.bdev.iovcnt == 1)
		opening->device->memory = io->u.bdev.iovs->iov_base;
	spdk_bdev_free_io(io);
	read_copy(opening);
}

static bool map_memory(struct opening *opening)
{
	const struct opf_device *device = opening->device;

	return device->kind.is_memory &&
	       opf_compat_bdev_zcopy_start(device->desc, device->channel, device->bdev->blockcnt,
					   memory_mapped, opening) == 0;
}

/* The first touch of a huge page can take milliseconds, so each poll zeroes only a part. */
static void zero_buffer(void *argument)
{
	struct opening *opening = argument;
	struct opf_device *device = opening->device;

	memset(device->buffer + opening->zeroed, 0, OPF_MIB);
	opening->zeroed += OPF_MIB;
	opf_stay_awake(opf_clock_ns() + OPF_STEP_NS);
	if (opening->zeroed < OPF_LABEL_DATA_START) {
		if (spdk_thread_send_msg(device->thread, zero_buffer, opening))
			open_end(opening, -ENOMEM, NULL);
	} else if (!map_memory(opening)) {
		read_copy(opening);
	}
}

static void bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *device)
{
	(void)bdev;
	if (type == SPDK_BDEV_EVENT_REMOVE)
		opf_device_close(device);
}

static int claim(struct opf_device *device, const char *name)
{
	int rc;

	if (!spdk_bdev_get_by_name(name))
		return -ENODEV;
	if (spdk_bdev_open_ext(name, true, bdev_event, device, &device->desc))
		return -EBUSY;
	device->bdev = spdk_bdev_desc_get_bdev(device->desc);
	rc = spdk_bdev_module_claim_bdev(device->bdev, device->desc, &opf_volume_module);
	if (rc)
		spdk_bdev_close(device->desc);
	return rc ? -EBUSY : 0;
}

void opf_device_open(const char *name, const struct opf_device_options *options, opf_done_fn done,
		     void *argument)
{
	struct opening *opening = calloc(1, sizeof(*opening));
	struct opf_device *device = calloc(1, sizeof(*device));
	int rc = opening && device ? claim(device, name) : -ENOMEM;

	if (rc) {
		free(opening);
		free(device);
		return done(argument, rc, rc == -EBUSY ? "the device is in use" : NULL);
	}
	*opening = (struct opening){device, *options, .done = done, .argument = argument};
	device->users = 1;
	device->file = opf_file_worker_of(device->bdev);
	device->thread = spdk_get_thread();
	STAILQ_INIT(&device->writing);
	STAILQ_INIT(&device->waiting);
	TAILQ_INSERT_TAIL(&opf_devices, device, link);
	opf_bypass_register(device);
	opf_device_set_home(device, options);
	device->channel = spdk_bdev_get_io_channel(device->desc);
	device->buffer = spdk_dma_malloc(OPF_LABEL_DATA_START, 4 * OPF_KIB, NULL);
	if (!device->channel || !device->buffer)
		open_end(opening, -ENOMEM, NULL);
	else
		zero_buffer(opening);
}
