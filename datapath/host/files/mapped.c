/* For a caller that moves a file's data itself, and so needs the lock only to learn where it lies.
 */
#include "host/files/private.h"

static int copy_extents(struct opf_file *file, struct opf_extents *copy, uint64_t *size)
{
	const struct opf_inode *inode;
	int rc = opf_file_hold(file);

	opf_extents_clear(copy);
	if (rc)
		return rc;
	inode = opf_file_inode(file);
	for (size_t i = 0; i < inode->extents.count && !rc; i++)
		rc = opf_extents_add(copy, inode->extents.items[i]);
	*size = inode->is.size;
	return rc;
}

int opf_file_extents(struct opf_file *file, struct opf_extents *extents, uint64_t *size)
{
	return OPF_RUN(copy_extents(file, extents, size));
}

static uint64_t end_of_blocks(const struct opf_file *file)
{
	const struct opf_extents *extents = &opf_file_inode(file)->extents;
	const struct opf_extent *last = &extents->items[extents->count - 1];

	return (last->offset + last->count) * OPF_FILES_BLOCK;
}

/* As for any write, the table reaches the medium before data does. */
static int reserve(struct opf_file *file, uint64_t offset, uint64_t length, bool sets_size)
{
	int rc = opf_file_hold(file);

	file->written_bytes = offset;
	rc = rc ?: opf_space_reserve(file, offset, length, true);
	if (!rc && sets_size)
		rc = opf_length_record(file, end_of_blocks(file), UINT64_MAX);
	return rc ?: opf_session_flush();
}

int opf_file_reserve(struct opf_file *file, uint64_t offset, uint64_t length, bool sets_size)
{
	return opf_file_is_writable(file) && length ?
		       OPF_RUN(reserve(file, offset, length, sets_size)) :
		       -EINVAL;
}

int opf_file_extend(struct opf_file *file, uint64_t size)
{
	return OPF_RUN(opf_file_hold(file) ?: opf_length_record(file, size, UINT64_MAX));
}
