/* Reading. Long spans go to the caller's memory, and the rest through pages, many at a time. */
#include "host/files/private.h"

#define MAX_COPIES 8192
#define LEAST_AHEAD (32 * OPF_KIB)
#define MOST_AHEAD OPF_MIB

struct copy {
	uint8_t *to;
	const uint8_t *from;
	size_t length;
};

static struct opf_pages cached;
/* The pages before this one have been asked for. */
static unsigned asked;
static struct copy copies[MAX_COPIES];
static unsigned copy_count;

void opf_reads_forget(void)
{
	opf_pages_clear(&cached);
	asked = copy_count = 0;
}

/* Reads the pages that are new, and makes the copies that waited for them. */
static int settle(void)
{
	int rc;

	for (unsigned end; asked < cached.count; asked = end) {
		const struct opf_page *first = &cached.pages[asked];

		for (end = asked + 1; end < cached.count; end++) {
			if (cached.pages[end].offset !=
			    first->offset + (end - asked) * OPF_FILES_BLOCK)
				break;
		}
		opf_disk_transfer(OPF_DISK_READ, first->offset, cached.data[asked],
				  (end - asked) * OPF_FILES_BLOCK, first->is_metadata);
	}
	rc = opf_disk_wait();
	for (unsigned i = 0; i < copy_count && !rc; i++)
		memcpy(copies[i].to, copies[i].from, copies[i].length);
	copy_count = 0;
	return rc;
}

static int read_small(const struct opf_span *span, bool is_metadata)
{
	const uint64_t within = span->offset % OPF_FILES_BLOCK;
	int number = opf_pages_find(&cached, span->offset - within);

	if (copy_count == MAX_COPIES || (number < 0 && cached.count == OPF_PAGES)) {
		int rc = settle();

		opf_reads_forget();
		if (rc)
			return rc;
		number = -1;
	}
	if (number < 0) {
		number = opf_pages_add(&cached, span->offset - within);
		cached.pages[number].is_metadata = is_metadata;
	}
	copies[copy_count++] =
		(struct copy){span->data, cached.data[number] + within, span->length};
	return 0;
}

static int read_piece(struct opf_file *file, struct opf_piece piece, bool is_metadata)
{
	int rc = 0;

	while (piece.length && !rc) {
		const struct opf_span span = opf_piece_take(&piece, file);

		if (!span.offset)
			memset(span.data, 0, span.length);
		else if (!span.is_direct)
			rc = read_small(&span, is_metadata);
		else if (!(rc = opf_file_check(file)))
			opf_disk_transfer(OPF_DISK_READ, span.offset, span.data, span.length,
					  false);
	}
	return rc;
}

/* For a small read that goes on from the last one, and has to wait for the volume anyway. */
static void read_ahead(struct opf_file *file, uint64_t offset)
{
	uint64_t length, at;

	file->read_ahead = opf_min(opf_max(2 * file->read_ahead, LEAST_AHEAD), MOST_AHEAD);
	length = file->read_ahead;
	at = opf_entry_locate(&file->entry, offset + -offset % OPF_FILES_BLOCK, &length);
	if (file->read_ahead > LEAST_AHEAD)
		cached.pages[asked].is_metadata = false;
	for (uint64_t done = 0; at && done < length; done += OPF_FILES_BLOCK) {
		if (opf_pages_find(&cached, at + done) >= 0 ||
		    opf_pages_add(&cached, at + done) < 0)
			break;
	}
}

static int read_pieces(struct opf_file *file, const struct opf_piece *pieces, size_t count)
{
	const bool merges = file->is_buffered && opf_files_settings.merges;
	const bool is_small = opf_pieces_are_small(pieces, count);
	uint64_t end = 0;
	bool is_known;
	int rc, settled;

	for (size_t i = 0; i < count; i++)
		end = opf_max(end, pieces[i].offset + pieces[i].length);
	opf_writes_drain();
	is_known =
		end <= opf_file_end(file) && opf_chunks_for(end) <= opf_entry_chunks(&file->entry);
	rc = is_known ? opf_file_check(file) : opf_file_refresh(file);
	if (!merges)
		opf_reads_forget();
	for (size_t i = 0; i < count && !rc; i++)
		rc = read_piece(file, pieces[i], is_small);
	if (count != 1 || pieces->offset != file->read_end || !file->read_end)
		file->read_ahead = 0;
	else if (merges && !rc && asked < cached.count && pieces->length < 2 * LEAST_AHEAD)
		read_ahead(file, end);
	file->read_end = end;
	settled = settle();
	if (rc || settled || !merges)
		opf_reads_forget();
	return rc ?: settled ?: file->error;
}

int opf_file_read(struct opf_file *file, const struct opf_piece *pieces, size_t count)
{
	int rc = opf_files_enter();

	opf_files_counts.calls++;
	if (file->is_buffered)
		opf_files_expect_fence();
	if ((file->flags & O_ACCMODE) == O_WRONLY)
		rc = -EBADF;
	return opf_files_leave(rc ?: read_pieces(file, pieces, count));
}
