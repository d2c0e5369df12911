/* A drive's own thread: it attaches the drive, watches it, and shuts it down. */
#include "spdk/env.h"
#include "spdk/log.h"

#include "target/nvme_drive.h"

#define QUEUE_SIZE 1024
#define MAX_TRANSFER OPF_MIB
#define WATCH_NS (100 * OPF_NS_PER_MS)
#define READY_UNIT_NS (500 * OPF_NS_PER_MS)
#define MAX_DISABLE_NS (10 * OPF_NS_PER_S)
#define CC_ENABLE 0x1u
#define PCI_COMMAND 4
#define PCI_BUS_MASTER 0x4
#define WRITE_ZEROES_DEALLOCATE (1u << 25)

/* DPDK's list of PCI devices has no lock. */
static pthread_mutex_t bus_lock = PTHREAD_MUTEX_INITIALIZER;

static void tell(struct opf_drive *drive, spdk_msg_fn news)
{
	while (spdk_thread_send_msg(drive->thread, news, drive) == -ENOMEM)
		usleep(1000);
}

static bool is_ready(struct opf_drive *drive)
{
	union spdk_nvme_csts_register status = spdk_nvme_ctrlr_get_regs_csts(drive->ctrlr);

	return status.raw != UINT32_MAX && status.bits.rdy;
}

/* SPDK has no call for this but a reset, which would enable the controller again. */
static void disable(struct opf_drive *drive, struct spdk_pci_device *device)
{
	uint64_t patience_ns = spdk_nvme_ctrlr_get_regs_cap(drive->ctrlr).bits.to * READY_UNIT_NS;
	uint64_t deadline_ns = opf_clock_ns() + opf_min(patience_ns, MAX_DISABLE_NS), address, size;
	volatile struct spdk_nvme_registers *registers;
	void *bar;

	if (!is_ready(drive) || spdk_pci_device_map_bar(device, 0, &bar, &address, &size))
		return;
	registers = bar;
	registers->cc.raw &= ~CC_ENABLE;
	while (is_ready(drive) && opf_clock_ns() < deadline_ns)
		usleep(1000);
}

static void stop_dma(struct spdk_pci_device *device)
{
	uint16_t command;

	if (spdk_pci_device_cfg_read16(device, &command, PCI_COMMAND))
		return;
	spdk_pci_device_cfg_write16(device, command & ~PCI_BUS_MASTER, PCI_COMMAND);
	/* The answer to a read arrives after all that the drive has written. */
	spdk_pci_device_cfg_read16(device, &command, PCI_COMMAND);
}

/*
 * Until this is done, a command that we gave up on could still write to a buffer's next user. It
 * takes both steps: a broken drive may ignore the first, and a virtual one the second.
 */
static void cut_off(struct opf_drive *drive)
{
	struct spdk_pci_device *device = spdk_nvme_ctrlr_get_pci_device(drive->ctrlr);

	spdk_nvme_ctrlr_fail(drive->ctrlr);
	/* Unbinding has stopped its DMA already, and it may be the kernel's by now. */
	if (opf_pci_is_ours(drive->pci)) {
		disable(drive, device);
		stop_dma(device);
	}
	drive->cut_off = true;
}

/* Attaching */

/* SPDK would wait for ever for a queue to be made or deleted. Channels time their own I/O. */
static void command_overdue(void *drive, struct spdk_nvme_ctrlr *ctrlr,
			    struct spdk_nvme_qpair *queue, uint16_t cid)
{
	(void)ctrlr;
	(void)cid;
	if (!queue)
		cut_off(drive);
}

static int start_controller(struct opf_drive *drive)
{
	struct spdk_nvme_transport_id trid = {0};
	struct spdk_nvme_ctrlr_opts opts;

	spdk_nvme_trid_populate_transport(&trid, SPDK_NVME_TRANSPORT_PCIE);
	snprintf(trid.traddr, sizeof(trid.traddr), "%s", drive->pci);
	spdk_nvme_ctrlr_get_default_ctrlr_opts(&opts, sizeof(opts));
	opts.io_queue_size = opts.io_queue_requests = QUEUE_SIZE;
	opts.use_cmb_sqs = false;
	opts.keep_alive_timeout_ms = 0;
	opts.disable_error_logging = true;
	pthread_mutex_lock(&bus_lock);
	drive->ctrlr = spdk_nvme_connect(&trid, &opts, sizeof(opts));
	pthread_mutex_unlock(&bus_lock);
	if (!drive->ctrlr)
		return opf_pci_explain(drive->pci, drive->why);
	opf_release_nvme_set_timeout(drive->ctrlr,
				     drive->options.timeout_seconds * SPDK_SEC_TO_USEC,
				     command_overdue, drive);
	return 0;
}

static int find_namespace(struct opf_drive *drive)
{
	unsigned count = 0;

	for (uint32_t id = spdk_nvme_ctrlr_get_first_active_ns(drive->ctrlr); id;
	     id = spdk_nvme_ctrlr_get_next_active_ns(drive->ctrlr, id)) {
		struct spdk_nvme_ns *ns = spdk_nvme_ctrlr_get_ns(drive->ctrlr, id);

		if (ns && spdk_nvme_ns_is_active(ns)) {
			drive->ns = ns;
			count++;
		}
	}
	if (count == 1)
		return 0;
	return opf_pci_refuse(drive->why, -ENOTSUP,
			      "the drive has %u active namespaces, and must have exactly one",
			      count);
}

static int check_format(struct opf_drive *drive)
{
	uint32_t size = spdk_nvme_ns_get_sector_size(drive->ns);

	/* SPDK 20.07 knows only four bits of a format's number, and has read another's sizes. */
	if (spdk_nvme_ns_get_data(drive->ns)->flbas.reserved2)
		return opf_pci_refuse(drive->why, -ENOTSUP,
				      "the drive must be in one of its first 16 formats");
	if (spdk_nvme_ns_get_md_size(drive->ns))
		return opf_pci_refuse(
			drive->why, -ENOTSUP,
			"the drive is formatted with metadata or protection information: format it without");
	if (size < 512 || size > OPF_DRIVE_BLOCK)
		return opf_pci_refuse(drive->why, -ENOTSUP,
				      "the drive has blocks of %u bytes, and not of 512 to 4096",
				      size);
	return 0;
}

static void learn_features(struct opf_drive *drive)
{
	const struct spdk_nvme_ns_data *data = spdk_nvme_ns_get_data(drive->ns);
	uint32_t flags = spdk_nvme_ns_get_flags(drive->ns);
	bool write_zeroes =
		drive->options.write_zeroes && flags & SPDK_NVME_NS_WRITE_ZEROES_SUPPORTED;

	drive->bdev.blockcnt = spdk_nvme_ns_get_size(drive->ns) / OPF_DRIVE_BLOCK;
	drive->bdev.write_cache = !!(flags & SPDK_NVME_NS_FLUSH_SUPPORTED);
	drive->sector_size = spdk_nvme_ns_get_sector_size(drive->ns);
	drive->max_transfer = opf_min(spdk_nvme_ns_get_max_io_xfer_size(drive->ns), MAX_TRANSFER);
	drive->deallocates = flags & SPDK_NVME_NS_DEALLOCATE_SUPPORTED;
	drive->zeroing = write_zeroes ? OPF_ZEROING_LARGE : OPF_ZEROING_WRITE;
	if (data->dlfeat.bits.write_zero_deallocate &&
	    data->dlfeat.bits.read_value == SPDK_NVME_DEALLOC_READ_00)
		drive->zeroing_flags = WRITE_ZEROES_DEALLOCATE;
}

/* One for each core's poll group and one for the RPC thread, or as many as the drive has. */
static int make_queues(struct opf_drive *drive)
{
	unsigned wanted = spdk_env_get_core_count() + 1;
	struct spdk_nvme_io_qpair_opts opts;
	struct spdk_nvme_qpair *queue;

	drive->zeros = spdk_dma_zmalloc(drive->max_transfer, OPF_DRIVE_BLOCK, NULL);
	drive->spare_queues = calloc(wanted, sizeof(*drive->spare_queues));
	if (!drive->zeros || !drive->spare_queues)
		return opf_pci_refuse(drive->why, -ENOMEM, "the target is out of hugepages");
	spdk_nvme_ctrlr_get_default_io_qpair_opts(drive->ctrlr, &opts, sizeof(opts));
	/* One doorbell for all that a turn of the reactor submits. */
	opts.delay_cmd_submit = true;
	while (drive->spare_count < wanted &&
	       (queue = spdk_nvme_ctrlr_alloc_io_qpair(drive->ctrlr, &opts, sizeof(opts))))
		opf_keeper_return_queue(drive, queue);
	if (drive->spare_count >= 2 && !drive->cut_off)
		return 0;
	return opf_pci_refuse(drive->why, -EIO,
			      "cannot make two I/O queues on the drive: see the target's log");
}

static int attach(struct opf_drive *drive)
{
	int rc = start_controller(drive);

	rc = rc ?: find_namespace(drive);
	rc = rc ?: check_format(drive);
	if (rc)
		return rc;
	learn_features(drive);
	return make_queues(drive);
}

static void detach(struct opf_drive *drive)
{
	if (drive->ctrlr) {
		pthread_mutex_lock(&bus_lock);
		spdk_nvme_detach(drive->ctrlr);
		pthread_mutex_unlock(&bus_lock);
	}
	free(drive->spare_queues);
	spdk_dma_free(drive->zeros);
}

/* Watching */

static const char *trouble(struct opf_drive *drive)
{
	union spdk_nvme_csts_register status;

	/* vfio-pci asks us to let go, and waits. UIO just takes the drive away. */
	if (spdk_pci_device_is_removed(spdk_nvme_ctrlr_get_pci_device(drive->ctrlr)) ||
	    !opf_pci_is_ours(drive->pci))
		return "it was removed or unbound";
	status = spdk_nvme_ctrlr_get_regs_csts(drive->ctrlr);
	if (status.raw == UINT32_MAX)
		return "it does not answer on the bus";
	if (status.bits.cfs)
		return "it reports a fatal error";
	if (!status.bits.rdy)
		return "something else has reset it";
	return drive->timed_out ? "a command timed out" : NULL;
}

/* Waits until it is time for the next look. False if the keeper is to stop instead. */
static bool rest(struct opf_drive *drive)
{
	uint64_t until_ns = opf_clock_ns() + WATCH_NS;
	struct timespec until = {until_ns / OPF_NS_PER_S, until_ns % OPF_NS_PER_S};
	bool stopping;

	pthread_mutex_lock(&drive->lock);
	if (!drive->stopping)
		pthread_cond_clockwait(&drive->wake, &drive->lock, CLOCK_MONOTONIC, &until);
	stopping = drive->stopping;
	pthread_mutex_unlock(&drive->lock);
	return !stopping;
}

static void watch(struct opf_drive *drive)
{
	const char *why;

	while (rest(drive)) {
		if (drive->cut_off)
			continue;
		if (!(why = trouble(drive))) {
			opf_drive_read_smart(drive);
			spdk_nvme_ctrlr_process_admin_completions(drive->ctrlr);
			continue;
		}
		SPDK_ERRLOG("The drive %s at %s has failed: %s\n", drive->bdev.name, drive->pci,
			    why);
		cut_off(drive);
		tell(drive, opf_drive_failed);
	}
}

static void *keep(void *argument)
{
	struct opf_drive *drive = argument;
	int lock = opf_pci_lock(drive->pci, drive->why);

	drive->rc = lock < 0 ? lock : attach(drive);
	if (!drive->rc) {
		tell(drive, opf_drive_attached);
		watch(drive);
	}
	detach(drive);
	if (lock >= 0)
		close(lock);
	tell(drive, opf_drive_detached);
	return NULL;
}

static void *spawn(void *drive)
{
	return (void *)(intptr_t)pthread_create(&((struct opf_drive *)drive)->keeper, NULL, keep,
						drive);
}

int opf_keeper_start(struct opf_drive *drive)
{
	/* A thread would otherwise inherit the reactor's core, and take time slices from it. */
	return -(intptr_t)spdk_call_unaffinitized(spawn, drive);
}

void opf_keeper_stop(struct opf_drive *drive)
{
	pthread_mutex_lock(&drive->lock);
	drive->stopping = true;
	pthread_cond_signal(&drive->wake);
	pthread_mutex_unlock(&drive->lock);
}

struct spdk_nvme_qpair *opf_keeper_lend_queue(struct opf_drive *drive)
{
	struct spdk_nvme_qpair *queue;

	pthread_mutex_lock(&drive->lock);
	queue = drive->spare_count ? drive->spare_queues[--drive->spare_count] : NULL;
	pthread_mutex_unlock(&drive->lock);
	return queue;
}

void opf_keeper_return_queue(struct opf_drive *drive, struct spdk_nvme_qpair *queue)
{
	pthread_mutex_lock(&drive->lock);
	drive->spare_queues[drive->spare_count++] = queue;
	pthread_mutex_unlock(&drive->lock);
}
