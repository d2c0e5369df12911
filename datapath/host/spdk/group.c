/* Poll groups. An idle qpair makes no system call, so a group just polls each in turn. */
#include "host/spdk/driver.h"

struct nvme_opf_group {
	struct spdk_nvme_transport_poll_group base;
	/* Where a walk goes next. It is here because a callback may unlist any qpair. */
	struct spdk_nvme_qpair *next;
};

static struct nvme_opf_group *nvme_opf_group(struct spdk_nvme_transport_poll_group *tgroup)
{
	return SPDK_CONTAINEROF(tgroup, struct nvme_opf_group, base);
}

static struct spdk_nvme_qpair *nvme_opf_group_step(struct nvme_opf_group *group)
{
	struct spdk_nvme_qpair *qpair = group->next;

	if (qpair)
		group->next = STAILQ_NEXT(qpair, poll_group_stailq);
	return qpair;
}

struct spdk_nvme_transport_poll_group *nvme_opf_group_create(void)
{
	struct nvme_opf_group *group = calloc(1, sizeof(*group));

	return group ? &group->base : NULL;
}

int nvme_opf_group_destroy(struct spdk_nvme_transport_poll_group *tgroup)
{
	if (STAILQ_FIRST(&tgroup->connected_qpairs) || STAILQ_FIRST(&tgroup->disconnected_qpairs))
		return -EBUSY;
	free(nvme_opf_group(tgroup));
	return 0;
}

int nvme_opf_group_add(struct spdk_nvme_transport_poll_group *tgroup __attribute__((unused)),
		       struct spdk_nvme_qpair *qpair)
{
	return qpair->poll_group ? -EINVAL : 0;
}

int nvme_opf_group_move(struct spdk_nvme_qpair *qpair)
{
	struct nvme_opf_group *group = nvme_opf_group(qpair->poll_group);

	if (group->next == qpair)
		nvme_opf_group_step(group);
	return 0;
}

int nvme_opf_group_remove(struct spdk_nvme_transport_poll_group *tgroup,
			  struct spdk_nvme_qpair *qpair)
{
	return qpair->poll_group == tgroup ? nvme_opf_group_move(qpair) : -ENOENT;
}

int64_t nvme_opf_group_poll(struct spdk_nvme_transport_poll_group *tgroup, uint32_t max_per_qpair,
			    spdk_nvme_disconnected_qpair_cb disconnected)
{
	struct nvme_opf_group *group = nvme_opf_group(tgroup);
	struct spdk_nvme_qpair *qpair;
	int64_t total = 0;

	group->next = STAILQ_FIRST(&tgroup->connected_qpairs);
	while ((qpair = nvme_opf_group_step(group))) {
		int32_t count = 0;

		/* The driver no longer polls these, so their requests would never complete. */
		if (qpair->ctrlr->is_failed)
			nvme_ctrlr_disconnect_qpair(qpair);
		else
			count = spdk_nvme_qpair_process_completions(qpair, max_per_qpair);
		total += spdk_max(count, 0);
	}
	group->next = STAILQ_FIRST(&tgroup->disconnected_qpairs);
	while ((qpair = nvme_opf_group_step(group))) {
		if (!qpair->delete_after_completion_context)
			disconnected(qpair, tgroup->group->ctx);
	}
	return total;
}
