/*
 * Moves an I/O queue from TCP to a region of its guest's ivshmem device.
 *
 * The region has slots, and no room for the application's buffers. Linux treats it as a device's
 * memory, on which O_DIRECT and futexes fail, and it could not be withdrawn from the target.
 */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "host/lib/host.h"
#include "host/lib/ivshmem.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define FIRST_PAUSE_NS (100 * OPF_NS_PER_US)
#define LONGEST_PAUSE_NS (10 * OPF_NS_PER_MS)

/* Returns the status that is not OPF_CLAIM_PENDING, or a negative errno. */
static int claim(struct opf_channel *channel, uint32_t pid, uint32_t unit, uint64_t deadline_ns)
{
	const struct opf_cmd cmd = {.opcode = OPF_OP_FABRICS,
				    .fabrics_type = OPF_FABRICS_CLAIM,
				    .cdw10 = pid,
				    .cdw11 = unit,
				    .cdw12 = opf_queue_slots_size(&channel->queue) / OPF_PAGE};
	uint64_t pause_ns = FIRST_PAUSE_NS;
	int status;

	while ((status = opf_channel_call(channel, &cmd, NULL, 0, deadline_ns)) ==
	       OPF_CLAIM_PENDING) {
		opf_sleep_on(-1, 0, opf_clock_ns() + pause_ns);
		pause_ns = opf_min(2 * pause_ns, LONGEST_PAUSE_NS);
	}
	return status;
}

static const char *explain(int status)
{
	switch (status) {
	case OPF_CLAIM_BUSY:
		return "the ivshmem device has no room for another queue of this depth";
	case OPF_CLAIM_POLICY:
		return "the tenant has no ivshmem";
	case OPF_CLAIM_UNPROVEN:
		return "the target is on another machine than the guest, or may not read QEMU's files";
	default:
		return "the target cannot map the ivshmem device";
	}
}

static size_t size_of(const struct opf_region *region)
{
	return region->data + region->data_size - region->base;
}

/* Gives the region up at once, so that the next connection has room, and keeps its addresses. */
static void failed(struct opf_queue *queue)
{
	const struct opf_region *region = queue->region;

	(void)mmap(region->base, size_of(region), READ_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

static const char *take(struct opf_channel *channel, const struct opf_ivshmem *device,
			const struct opf_offer *offer, uint64_t deadline_ns)
{
	const size_t data_size = opf_queue_slots_size(&channel->queue);
	const size_t size = opf_region_size(offer->ring_size, data_size);
	const uint32_t units = (size + OPF_IVSHMEM_UNIT - 1) / OPF_IVSHMEM_UNIT;
	int status = OPF_CLAIM_BUSY;
	uint8_t *base = NULL;
	uint64_t canary;

	/* The target may still have a region whose process has ended. Nothing is written there. */
	for (uint32_t unit = 1;
	     status == OPF_CLAIM_BUSY && (unit = opf_ivshmem_lock(device, unit, units));
	     unit += units) {
		base = mmap(NULL, size, READ_WRITE, MAP_SHARED, device->fd,
			    (off_t)unit * OPF_IVSHMEM_UNIT);
		if (base == MAP_FAILED)
			return "this process cannot map the ivshmem device";
		memcpy(device->header->keys[unit], offer->key, sizeof(offer->key));
		if ((status = claim(channel, device->header->pid, unit, deadline_ns)))
			munmap(base, size);
	}
	if (status)
		return explain(status);
	channel->region = opf_region_at(base, offer->ring_size, data_size);
	memcpy(&canary, offer->proof, sizeof(canary));
	opf_region_set_canary(&channel->region, canary | 1);
	channel->memory = -1;
	channel->queue.failed = failed;
	opf_queue_share(&channel->queue, &channel->region);
	return NULL;
}

const char *opf_channel_share_in_guest(struct opf_channel *channel, const struct opf_offer *offer,
				       const struct opf_shm_options *options)
{
	const char *why = "the target is on another machine, its folder is not in OPF_SHM_FOLDER, "
			  "or this is a VM without an ivshmem device";
	struct opf_ivshmem device;

	if (opf_ivshmem_open(&device, options->subnqn, &why))
		return why;
	why = take(channel, &device, offer, options->deadline_ns);
	opf_ivshmem_close(&device);
	return why;
}
