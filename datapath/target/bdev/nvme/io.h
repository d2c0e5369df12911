/* A drive's I/O path. A request is a task, which goes to the drive as one command or several. */
#ifndef OPF_NVME_IO_H
#define OPF_NVME_IO_H

#include "target/bdev/nvme/drive.h"

/*
 * Time is counted in a channel's ticks and not read from a clock, so that a target that was paused
 * blames no drive.
 */
#define OPF_TICKS_PER_S 10

struct opf_drive_task {
	struct opf_drive_channel *channel;
	TAILQ_ENTRY(opf_drive_task) link, waiting_link;
	bool waiting, is_write;
	struct opf_write range;
	uint64_t sent;		    /* In bytes. */
	unsigned commands;	    /* In the drive. */
	unsigned tries;		    /* That an Abort or a reset has ended. */
	uint32_t began, progressed; /* In ticks. It progresses when a command begins or ends. */
	enum opf_zeroing zeroing;
	struct spdk_nvme_status status; /* The first failure. */
};

TAILQ_HEAD(opf_drive_tasks, opf_drive_task);

struct opf_drive_channel {
	struct opf_drive *drive;
	/* Taken at a request, since SPDK makes channels on threads that never have one. */
	struct spdk_nvme_qpair *queue;
	struct spdk_poller *poller, *clock;
	uint32_t ticks;
	unsigned slow_writes_ended; /* When `held` was last tried. */
	bool stalled;
	struct opf_drive_tasks tasks;	/* All, the oldest first. */
	struct opf_drive_tasks waiting; /* For room in the queue. */
	struct opf_drive_tasks
		held; /* For the drive, or for an older write. They have no commands. */
};

static inline uint32_t opf_task_age(const struct opf_drive_task *task)
{
	return task->channel->ticks - task->began;
}

/*
 * nvme_command.c: sends a command for up to `*length` bytes, and leaves there how many it covers.
 * -ENOMEM if the queue is full, and -ENXIO if the task must be held.
 */
int opf_task_send_command(struct opf_drive_task *task, uint64_t *length);

/* nvme_io.c */
void opf_task_command_done(void *task, const struct spdk_nvme_cpl *cpl);
void opf_tasks_resume_waiting(struct opf_drive_channel *channel);
void opf_tasks_resume_held(struct opf_drive_channel *channel);

/* nvme_channel.c: before a channel's first task. */
void opf_drive_channel_start(struct opf_drive_channel *channel);

#endif
