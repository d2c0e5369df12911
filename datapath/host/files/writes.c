/*
 * Writing. Long spans go from the caller's memory. The rest gathers in pages, which leave in the
 * order of the volume. A page that is not whole is read, merged and swapped in, again if need be,
 * so that another process's part of the same block is never lost.
 */
#include <stdatomic.h>

#include "host/files/private.h"

#define SIGNED_PIECES 64

static struct opf_pages staged;
/* Of a page that is not whole: which of its bytes were written. */
static uint8_t written[OPF_PAGES][OPF_FILES_BLOCK];
/* What a page replaces, or whole pages put side by side. */
static uint8_t scratch[OPF_PAGES][OPF_FILES_BLOCK];
/* Whether a fence has anything to do. */
static atomic_bool is_buffering;

/* How HDF5's superblock, trees, heaps, object headers and indexes begin. */
static bool has_signature(const struct opf_piece *piece)
{
	static const char known[][5] = {"\x89HDF", "TREE", "SNOD", "HEAP", "GCOL", "OHDR", "OCHK",
					"BTHD",	   "BTIN", "BTLF", "FRHP", "FHDB", "FHIB", "FSHD",
					"FSSE",	   "EAHD", "EAIB", "EASB", "EADB", "FAHD", "FADB"};

	for (size_t i = 0; piece->length >= 4 && i < opf_count_of(known); i++) {
		if (!memcmp(piece->data, known[i], 4))
			return true;
	}
	return false;
}

static bool has_metadata(const struct opf_piece *pieces, size_t count)
{
	for (size_t i = 0; i < opf_min(count, SIGNED_PIECES); i++) {
		if (pieces[i].length <= OPF_MIB && has_signature(&pieces[i]))
			return true;
	}
	return false;
}

static int by_offset(const void *left, const void *right)
{
	uint64_t a = staged.pages[*(const uint16_t *)left].offset;
	uint64_t b = staged.pages[*(const uint16_t *)right].offset;

	return (a > b) - (a < b);
}

static bool follows(const struct opf_page *page, const struct opf_page *before)
{
	return page->offset == before->offset + OPF_FILES_BLOCK &&
	       page->is_metadata == before->is_metadata;
}

static void write_whole(uint16_t *order, unsigned count)
{
	qsort(order, count, sizeof(*order), by_offset);
	for (unsigned first = 0, end; first < count; first = end) {
		const struct opf_page *page = &staged.pages[order[first]];
		bool is_in_line = true;

		for (end = first + 1; end < count && follows(&staged.pages[order[end]],
							     &staged.pages[order[end - 1]]);
		     end++)
			is_in_line &= order[end] == order[end - 1] + 1;
		for (unsigned i = first; i < end && !is_in_line; i++)
			memcpy(scratch[i], staged.data[order[i]], OPF_FILES_BLOCK);
		opf_disk_transfer(OPF_DISK_WRITE, page->offset,
				  is_in_line ? staged.data[order[first]] : scratch[first],
				  (uint64_t)(end - first) * OPF_FILES_BLOCK, page->is_metadata);
	}
}

static int read_around(const uint16_t *order, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		struct opf_page *page = &staged.pages[order[i]];

		if (page->is_fresh)
			memset(scratch[i], 0, OPF_FILES_BLOCK);
		else
			opf_disk_transfer(OPF_DISK_READ, page->offset, scratch[i], OPF_FILES_BLOCK,
					  page->is_metadata);
		page->is_fresh = false;
	}
	return opf_disk_wait();
}

/*
 * Merges each page and writes it by compare-and-swap. Leaves in `order` those that another process
 * changed first.
 */
static int swap_in(uint16_t *order, unsigned *count)
{
	bool swapped[OPF_PAGES];
	unsigned left = 0;
	int rc;

	for (unsigned i = 0; i < *count; i++) {
		const struct opf_page *page = &staged.pages[order[i]];
		const uint8_t *mask = written[order[i]];
		uint8_t *data = staged.data[order[i]];

		for (unsigned at = 0; at < OPF_FILES_BLOCK; at++)
			data[at] = (data[at] & mask[at]) | (scratch[i][at] & ~mask[at]);
		opf_disk_swap(page->offset, scratch[i], data, page->is_metadata, &swapped[i]);
	}
	rc = opf_disk_wait();
	for (unsigned i = 0; i < *count; i++) {
		if (!swapped[i])
			order[left++] = order[i];
	}
	*count = left;
	return rc;
}

static bool is_wanted(const struct opf_page *page)
{
	return page->file && !page->file->error &&
	       !opf_file_set_error(page->file, opf_file_check(page->file));
}

static int drain(int rc)
{
	uint16_t whole[OPF_PAGES], partial[OPF_PAGES];
	unsigned wholes = 0, partials = 0;

	for (unsigned i = 0; i < staged.count && !rc; i++) {
		if (is_wanted(&staged.pages[i]))
			*(staged.pages[i].is_whole ? &whole[wholes++] : &partial[partials++]) = i;
	}
	if (!rc) {
		write_whole(whole, wholes);
		rc = opf_disk_wait();
	}
	while (!rc && partials)
		rc = read_around(partial, partials) ?: swap_in(partial, &partials);
	for (unsigned i = 0; i < staged.count; i++) {
		if (staged.pages[i].file)
			opf_file_set_error(staged.pages[i].file, rc);
	}
	opf_pages_clear(&staged);
	return rc;
}

int opf_writes_drain(void)
{
	return drain(opf_disk_wait());
}

void opf_writes_forget(void)
{
	opf_pages_clear(&staged);
}

static void fill(unsigned number, const struct opf_span *span, bool is_small, bool is_signed)
{
	const uint64_t within = span->offset % OPF_FILES_BLOCK;
	struct opf_page *page = &staged.pages[number];

	memcpy(staged.data[number] + within, span->data, span->length);
	if (!page->is_whole && span->length < OPF_FILES_BLOCK) {
		memset(written[number] + within, 0xff, span->length);
		page->is_metadata |= is_small || is_signed;
		/* A page is mostly filled from its start, so its end is the first place to look. */
		if (!written[number][OPF_FILES_BLOCK - 1] ||
		    memchr(written[number], 0, OPF_FILES_BLOCK))
			return;
	}
	/* Small writes that fill their blocks are a stream of data. */
	page->is_metadata = is_signed;
	page->is_whole = true;
}

/* Returns the page's number or a negative errno. */
static int page_for(struct opf_file *file, const struct opf_span *span, bool is_fresh)
{
	const uint64_t offset = span->offset - span->offset % OPF_FILES_BLOCK;
	int number = opf_pages_find(&staged, offset), rc;

	if (number >= 0 && staged.pages[number].file)
		return number;
	if (number < 0 && staged.count == OPF_PAGES && (rc = opf_writes_drain()))
		return rc;
	number = number < 0 ? opf_pages_add(&staged, offset) : number;
	staged.pages[number] =
		(struct opf_page){.offset = offset, .file = file, .is_fresh = is_fresh};
	if (span->length < OPF_FILES_BLOCK)
		memset(written[number], 0, OPF_FILES_BLOCK);
	return number;
}

static int write_direct(struct opf_file *file, const struct opf_span *span, bool is_metadata)
{
	int rc = opf_file_check(file);

	if (rc)
		return rc;
	for (uint64_t at = 0; staged.count && at < span->length; at += OPF_FILES_BLOCK) {
		int older = opf_pages_find(&staged, span->offset + at);

		if (older >= 0)
			staged.pages[older].file = NULL;
	}
	opf_disk_transfer(OPF_DISK_WRITE, span->offset, span->data, span->length, is_metadata);
	return 0;
}

static int write_piece(struct opf_file *file, struct opf_piece piece, bool is_small, bool is_signed)
{
	while (piece.length) {
		bool is_fresh = piece.offset - piece.offset % OPF_FILES_BLOCK >= opf_file_end(file);
		const struct opf_span span = opf_piece_take(&piece, file);
		int rc;

		if (!span.offset)
			return opf_files_fail(-ESTALE, "%s has lost its space", file->entry.name);
		rc = span.is_direct ? write_direct(file, &span, is_signed) :
				      page_for(file, &span, is_fresh);
		if (rc < 0)
			return rc;
		if (!span.is_direct)
			fill(rc, &span, is_small, is_signed);
	}
	return 0;
}

static int write_pieces(struct opf_file *file, const struct opf_piece *pieces, size_t count)
{
	const bool is_small = opf_pieces_are_small(pieces, count);
	const bool is_signed = has_metadata(pieces, count);
	uint64_t end = 0;
	int rc, waited;

	for (size_t i = 0; i < count; i++)
		end = pieces[i].length ? opf_max(end, pieces[i].offset + pieces[i].length) : end;
	rc = opf_file_reserve(file, end);
	opf_reads_forget();
	for (size_t i = 0; i < count && !rc; i++)
		rc = write_piece(file, pieces[i], is_small, is_signed);
	waited = file->is_buffered && opf_files_settings.merges ? opf_disk_wait() :
								  opf_writes_drain();
	rc = rc ?: waited ?: file->error;
	if (!rc)
		file->written_end = opf_max(file->written_end, end);
	return rc;
}

int opf_file_write(struct opf_file *file, const struct opf_piece *pieces, size_t count)
{
	int rc = opf_files_enter() ?: write_pieces(file, pieces, count);

	opf_files_counts.calls++;
	if (file->is_buffered)
		is_buffering = true;
	return opf_files_leave(rc == -EBADF ? rc : opf_file_set_error(file, rc));
}

int opf_writes_erase(struct opf_file *file, uint64_t offset)
{
	static uint8_t zeros[OPF_FILES_BLOCK];
	const uint64_t end = opf_entry_chunks(&file->entry) * OPF_FILES_CHUNK;
	const struct opf_piece edge = {offset, -offset % OPF_FILES_BLOCK, zeros};
	int rc;

	if (offset >= end)
		return 0;
	rc = write_piece(file, edge, true, false) ?: opf_writes_drain();
	for (offset += edge.length; !rc && offset < end;) {
		uint64_t length = 64 * OPF_MIB,
			 at = opf_entry_locate(&file->entry, offset, &length);

		rc = opf_file_check(file);
		opf_disk_zero(at, rc ? 0 : length);
		offset += length;
	}
	return opf_disk_flush() ?: rc;
}

void opf_files_expect_fence(void)
{
	is_buffering = true;
}

void opf_files_fence(void)
{
	if (!is_buffering)
		return;
	if (opf_files_lock() == 0) {
		is_buffering = false;
		opf_reads_forget();
		if (staged.count)
			drain(opf_disk_connect());
	}
	opf_files_leave(0);
}
