#include "host/rocksdb/files.h"

#include <algorithm>
#include <cstring>

namespace opf
{

using rocksdb::FSReadRequest;
using rocksdb::IOStatus;
using rocksdb::Slice;

Contents::~Contents()
{
	opf_extents_clear(&extents_);
}

int Contents::Load(opf_file *file, uint64_t *stored)
{
	opf_extents loaded{};
	const int rc = opf_file_extents(file, &loaded, stored);

	if (!rc) {
		const std::unique_lock lock(mutex_);

		std::swap(extents_, loaded);
	}
	opf_extents_clear(&loaded);
	return rc;
}

uint64_t Contents::Reserved() const
{
	const std::shared_lock lock(mutex_);

	if (!extents_.count)
		return 0;
	const opf_extent &last = extents_.items[extents_.count - 1];

	return (last.offset + last.count) * OPF_FILES_BLOCK;
}

void Contents::Map(opf_pool_op op, unsigned flags, uint64_t offset, uint64_t length, char *data,
		   std::vector<opf_pool_io> *ios) const
{
	const std::shared_lock lock(mutex_);

	for (uint64_t done = 0, part; done < length; done += part) {
		const opf_extent found =
			opf_extents_at(&extents_, (offset + done) / OPF_FILES_BLOCK);

		part = std::min(found.count, (length - done) / OPF_FILES_BLOCK) * OPF_FILES_BLOCK;
		if (found.block)
			ios->push_back(
				{op, flags, found.block * OPF_FILES_BLOCK, part, data + done});
		else
			memset(data + done, 0, part);
	}
}

/* RocksDB's blocks lie anywhere in the pool's, so they come through a buffer. */
IOStatus OpenFile::Read(FSReadRequest *requests, size_t count, unsigned flags) const
{
	const uint64_t size = contents->size;
	std::vector<std::unique_ptr<char[]>> buffers(count);
	std::vector<opf_pool_io> ios;

	for (size_t i = 0; i < count; i++) {
		FSReadRequest &request = requests[i];
		const uint64_t start = std::min(request.offset, size);
		const uint64_t length = std::min<uint64_t>(request.len, size - start);
		const uint64_t whole = BlockEnd(start + length) - BlockStart(start);

		request.result = Slice(request.scratch, length);
		if (!length)
			continue;
		buffers[i].reset(new char[whole]);
		contents->Map(OPF_POOL_READ, flags, BlockStart(start), whole, buffers[i].get(),
			      &ios);
	}
	IOStatus status = Status(opf_pool_transfer(contents->pool->get(), ios.data(), ios.size()));

	for (size_t i = 0; i < count; i++) {
		FSReadRequest &request = requests[i];

		request.status = status;
		if (!status.ok())
			request.result = Slice();
		else if (buffers[i])
			memcpy(request.scratch, buffers[i].get() + request.offset % OPF_FILES_BLOCK,
			       request.result.size());
	}
	return status;
}

IOStatus OpenFile::Read(uint64_t offset, size_t length, unsigned flags, Slice *result,
			char *scratch) const
{
	FSReadRequest request;

	request.offset = offset;
	request.len = length;
	request.scratch = scratch;
	IOStatus status = Read(&request, 1, flags);

	*result = request.result;
	return status;
}

} // namespace opf
