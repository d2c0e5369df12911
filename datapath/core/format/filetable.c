/* The entries, and the chunks that they have. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/format/filetable.h"

static void entry_free(struct opf_entry *entry)
{
	free(entry->name);
	free(entry->runs);
}

void opf_filetable_clear(struct opf_filetable *table)
{
	for (size_t i = 0; i < table->count; i++)
		entry_free(&table->entries[i]);
	free(table->entries);
	*table = (struct opf_filetable){0};
}

struct opf_entry *opf_filetable_named(const struct opf_filetable *table, const char *name)
{
	for (size_t i = 0; i < table->count; i++) {
		struct opf_entry *entry = &table->entries[i];

		if (!(entry->flags & OPF_ENTRY_DELETED) && !strcmp(entry->name, name))
			return entry;
	}
	return NULL;
}

struct opf_entry *opf_filetable_find(const struct opf_filetable *table, uint64_t id)
{
	for (size_t i = 0; i < table->count; i++) {
		if (table->entries[i].id == id)
			return &table->entries[i];
	}
	return NULL;
}

struct opf_entry *opf_filetable_add(struct opf_filetable *table, uint64_t id, const char *name)
{
	struct opf_entry *entries =
		reallocarray(table->entries, table->count + 1, sizeof(*entries));

	if (!entries)
		return NULL;
	table->entries = entries;
	entries[table->count] = (struct opf_entry){.id = id, .name = strdup(name)};
	return entries[table->count].name ? &entries[table->count++] : NULL;
}

void opf_filetable_drop(struct opf_filetable *table, struct opf_entry *entry)
{
	entry_free(entry);
	*entry = table->entries[--table->count];
}

uint64_t opf_entry_chunks(const struct opf_entry *entry)
{
	uint64_t chunks = 0;

	for (uint32_t i = 0; i < entry->run_count; i++)
		chunks += entry->runs[i].count;
	return chunks;
}

uint64_t opf_entry_size(const struct opf_entry *entry)
{
	return entry->writers ? opf_entry_chunks(entry) * OPF_FILES_CHUNK : entry->size;
}

void opf_entry_trim(struct opf_entry *entry, uint64_t chunks)
{
	uint32_t kept = 0;

	for (; kept < entry->run_count && chunks; kept++) {
		entry->runs[kept].count = opf_min(entry->runs[kept].count, chunks);
		chunks -= entry->runs[kept].count;
	}
	entry->run_count = kept;
}

uint64_t opf_entry_locate(const struct opf_entry *entry, uint64_t offset, uint64_t *length)
{
	for (uint32_t i = 0; i < entry->run_count; i++) {
		uint64_t size = entry->runs[i].count * OPF_FILES_CHUNK;

		if (offset < size) {
			*length = opf_min(*length, size - offset);
			return entry->runs[i].first * OPF_FILES_CHUNK + offset;
		}
		offset -= size;
	}
	return 0;
}

static int by_first(const void *left, const void *right)
{
	const struct opf_chunks *a = left, *b = right;

	return (a->first > b->first) - (a->first < b->first);
}

struct opf_chunks *opf_filetable_runs(const struct opf_filetable *table, size_t *count)
{
	struct opf_chunks *runs;
	size_t total = 0;

	for (size_t i = 0; i < table->count; i++)
		total += table->entries[i].run_count;
	runs = calloc(total + 1, sizeof(*runs));
	if (!runs)
		return NULL;
	*count = 0;
	for (size_t i = 0; i < table->count; i++) {
		for (uint32_t j = 0; j < table->entries[i].run_count; j++)
			runs[(*count)++] = table->entries[i].runs[j];
	}
	qsort(runs, total, sizeof(*runs), by_first);
	return runs;
}

uint64_t opf_filetable_free(const struct opf_filetable *table, uint32_t chunks)
{
	uint64_t free_chunks = chunks > OPF_FILES_FIRST_CHUNK ? chunks - OPF_FILES_FIRST_CHUNK : 0;

	/* Another process may know that the volume has grown. */
	for (size_t i = 0; i < table->count; i++) {
		for (uint32_t j = 0; j < table->entries[i].run_count; j++) {
			const struct opf_chunks *run = &table->entries[i].runs[j];

			if (run->first < chunks)
				free_chunks -= opf_min(run->count, chunks - run->first);
		}
	}
	return free_chunks;
}

/* Returns the free runs in the order of the volume, or NULL without memory. Some may be empty. */
static struct opf_chunks *gaps_of(const struct opf_filetable *table, uint32_t chunks, size_t *count)
{
	struct opf_chunks *runs = opf_filetable_runs(table, count);
	uint32_t start = OPF_FILES_FIRST_CHUNK;

	if (!runs)
		return NULL;
	runs[(*count)++] = (struct opf_chunks){.first = chunks};
	for (size_t i = 0; i < *count; i++) {
		struct opf_chunks used = runs[i];
		uint32_t end = opf_min(used.first, chunks);

		runs[i] = (struct opf_chunks){start, end > start ? end - start : 0};
		start = used.first + used.count;
	}
	return runs;
}

/* The gap that continues the file, or else the largest. */
static struct opf_chunks *best_gap(struct opf_chunks *gaps, size_t count, uint32_t next)
{
	struct opf_chunks *best = gaps;

	for (struct opf_chunks *gap = gaps; gap < gaps + count; gap++) {
		if (gap->count && gap->first == next)
			return gap;
		best = gap->count > best->count ? gap : best;
	}
	return best;
}

static int append(struct opf_entry *entry, struct opf_chunks run, uint32_t next)
{
	struct opf_chunks *runs;

	if (run.first == next) {
		entry->runs[entry->run_count - 1].count += run.count;
		return 0;
	}
	runs = reallocarray(entry->runs, entry->run_count + 1, sizeof(*runs));
	if (!runs)
		return -ENOMEM;
	entry->runs = runs;
	runs[entry->run_count++] = run;
	return 0;
}

int opf_filetable_grow(struct opf_filetable *table, struct opf_entry *entry, uint64_t more,
		       uint32_t chunks)
{
	struct opf_chunks *gaps;
	size_t count;
	int rc = 0;

	if (more > opf_filetable_free(table, chunks))
		return -ENOSPC;
	gaps = gaps_of(table, chunks, &count);
	if (!gaps)
		return -ENOMEM;
	while (more && !rc) {
		const struct opf_chunks *last =
			entry->run_count ? &entry->runs[entry->run_count - 1] : NULL;
		uint32_t next = last ? last->first + last->count : 0;
		struct opf_chunks *gap = best_gap(gaps, count, next);
		struct opf_chunks taken = {gap->first, opf_min(gap->count, more)};

		rc = append(entry, taken, next);
		gap->first += taken.count;
		gap->count -= taken.count;
		more -= taken.count;
	}
	free(gaps);
	return rc;
}
