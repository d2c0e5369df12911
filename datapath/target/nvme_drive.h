/*
 * What the parts of the NVMe bdev share.
 *
 * SPDK's driver waits for a drive in many places, at times for seconds. So each drive has a thread,
 * its keeper, that makes all such calls, and reactors only submit and reap I/O.
 */
#ifndef OPF_NVME_DRIVE_H
#define OPF_NVME_DRIVE_H

#include <stdatomic.h>

#include "spdk/bdev_module.h"
#include "spdk/nvme.h"
#include "spdk/thread.h"

#include "core/util.h"
#include "target/nvme.h"
#include "target/release.h"

#define OPF_DRIVE_BLOCK (4 * OPF_KIB)
#define OPF_PCI_ADDRESS_SIZE 20
#define OPF_PCI_WHY_SIZE 160

/* How a drive is zeroed. One that refuses a way is tried with the next. */
enum opf_zeroing {
	OPF_ZEROING_LARGE, /* Write Zeroes. */
	OPF_ZEROING_SMALL, /* Write Zeroes, no longer than a write may be. */
	OPF_ZEROING_WRITE, /* Writes of zeros. */
};

/* Eight bytes, so that any thread reads it whole without a lock. */
struct opf_smart {
	_Alignas(uint64_t) bool known;
	uint8_t critical_warning;
	uint16_t temperature_kelvin;
	uint8_t available_spare, available_spare_threshold, percentage_used;
};

struct opf_drive {
	struct spdk_bdev bdev;
	char pci[OPF_PCI_ADDRESS_SIZE];
	struct opf_nvme_options options;

	/* Only for `thread`, which opened the drive. */
	TAILQ_ENTRY(opf_drive) link;
	struct spdk_thread *thread;
	pthread_t keeper;
	bool registered;
	opf_nvme_done_fn done; /* Of the opening or closing under way. */
	void *argument;

	/* Written by the keeper before its first message. */
	int rc;
	char why[OPF_PCI_WHY_SIZE];
	struct spdk_nvme_ctrlr *ctrlr;
	struct spdk_nvme_ns *ns;
	uint32_t sector_size, max_transfer, zeroing_flags;
	bool deallocates;
	void *zeros; /* `max_transfer` of them. */

	/* Only for the keeper. */
	struct spdk_nvme_health_information_page smart_log;
	uint64_t smart_due_ns;

	_Atomic struct opf_smart smart;
	_Atomic enum opf_zeroing zeroing;
	atomic_bool timed_out;
	/* The drive has failed, and can no longer reach our memory. */
	atomic_bool cut_off;

	pthread_mutex_t lock;
	pthread_cond_t wake;
	bool stopping;
	struct spdk_nvme_qpair **spare_queues;
	unsigned spare_count;
};

/* nvme.c: the keeper's messages to `thread`, in this order. Only the last always comes. */
void opf_drive_attached(void *drive);
void opf_drive_failed(void *drive);
void opf_drive_detached(void *drive);

/* nvme_keeper.c */
int opf_keeper_start(struct opf_drive *drive);
/* Has it shut the drive down. No channel may be left. */
void opf_keeper_stop(struct opf_drive *drive);
/* A queue pair that the keeper made, or NULL if all are taken. */
struct spdk_nvme_qpair *opf_keeper_lend_queue(struct opf_drive *drive);
void opf_keeper_return_queue(struct opf_drive *drive, struct spdk_nvme_qpair *queue);

/* nvme_health.c: asks for the log if it is time. The answer comes through the admin queue. */
void opf_drive_read_smart(struct opf_drive *drive);

/* nvme_io.c */
void opf_drive_register_channels(struct opf_drive *drive);
int opf_drive_task_size(void);
bool opf_drive_supports(void *drive, enum spdk_bdev_io_type type);
void opf_drive_submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io);

/* nvme_pci.c */
/* Writes the address as sysfs spells it. False unless `text` is a whole address. */
bool opf_pci_parse(char address[OPF_PCI_ADDRESS_SIZE], const char *text);
/*
 * Checks that an NVMe drive is there for us to take, without touching it. Returns the descriptor
 * that holds its lock, or a negative errno with the reason in `why`.
 */
int opf_pci_lock(const char *address, char why[OPF_PCI_WHY_SIZE]);
/* Whether it is still there, and bound to a driver that leaves it to us. */
bool opf_pci_is_ours(const char *address);
/* The errno and the likely reason for which SPDK could not attach a drive that we have locked. */
int opf_pci_explain(const char *address, char why[OPF_PCI_WHY_SIZE]);

#define opf_pci_refuse(why, rc, ...) (snprintf(why, OPF_PCI_WHY_SIZE, __VA_ARGS__), rc)

#endif
