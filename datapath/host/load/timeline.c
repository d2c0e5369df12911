/* A tenant's latencies, interval by interval. Past ones keep only the buckets that they used. */
#include <stdlib.h>
#include <string.h>

#include "host/load/load.h"

void timeline_init(struct timeline *timeline, uint64_t step_ns)
{
	*timeline = (struct timeline){.step_ns = step_ns};
	STAILQ_INIT(&timeline->past);
	if (step_ns)
		timeline->current = load_alloc(1, sizeof(*timeline->current));
}

void timeline_fini(struct timeline *timeline)
{
	struct interval *interval;

	while ((interval = STAILQ_FIRST(&timeline->past))) {
		STAILQ_REMOVE_HEAD(&timeline->past, link);
		free(interval);
	}
	free(timeline->current);
}

void timeline_close(struct timeline *timeline)
{
	struct opf_histogram *current = timeline->current;
	struct interval *interval;
	size_t used = 0;

	if (!current)
		return;
	for (unsigned i = 0; i < OPF_HISTOGRAM_BUCKETS; i++)
		used += current->counts[i] > 0;
	if (!used)
		return;
	interval = load_alloc(1, sizeof(*interval) + used * sizeof(*interval->buckets));
	interval->index = timeline->index;
	interval->sum_ns = current->sum_ns;
	for (unsigned i = 0; i < OPF_HISTOGRAM_BUCKETS; i++) {
		if (current->counts[i])
			interval->buckets[interval->used++] =
				(struct bucket){i, current->counts[i]};
	}
	STAILQ_INSERT_TAIL(&timeline->past, interval, link);
	memset(current, 0, sizeof(*current));
}

void timeline_add(struct timeline *timeline, uint64_t at_ns, uint64_t latency_ns)
{
	if (!timeline->step_ns)
		return;
	if (at_ns >= (timeline->index + 1) * timeline->step_ns) {
		timeline_close(timeline);
		timeline->index = at_ns / timeline->step_ns;
	}
	opf_histogram_add(timeline->current, latency_ns);
}

void interval_expand(const struct interval *interval, struct opf_histogram *histogram)
{
	histogram->sum_ns = interval->sum_ns;
	for (size_t i = 0; i < interval->used; i++)
		histogram->counts[interval->buckets[i].index] = interval->buckets[i].count;
}
