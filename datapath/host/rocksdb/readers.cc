#include <pthread.h>

#include "host/rocksdb/files.h"

namespace opf
{
namespace
{

using namespace rocksdb;

/* RocksDB names the threads of its pools, which run flushes and compactions. */
bool IsBackgroundThread()
{
	char name[16] = "";

	pthread_getname_np(pthread_self(), name, sizeof(name));
	return Slice(name).starts_with("rocksdb:");
}

/*
 * A program's own read has the priority IO_TOTAL, unless the program chooses another. A compaction
 * has IO_LOW, but IO_USER while writes are stalled.
 */
unsigned ClassOf(const IOOptions &options)
{
	static thread_local const bool is_background = IsBackgroundThread();
	const Env::IOPriority priority = options.rate_limiter_priority;

	return priority == Env::IO_TOTAL || (priority == Env::IO_USER && !is_background) ? OPF_LS :
											   OPF_TC;
}

class SequentialReader : public FSSequentialFile
{
public:
	explicit SequentialReader(OpenFile file) : file_(std::move(file))
	{
	}

	IOStatus Read(size_t length, const IOOptions &options, Slice *result, char *scratch,
		      IODebugContext *) override
	{
		IOStatus status = file_.Read(offset_, length, ClassOf(options), result, scratch);

		offset_ += result->size();
		return status;
	}

	IOStatus Skip(uint64_t length) override
	{
		offset_ += length;
		return IOStatus::OK();
	}

private:
	const OpenFile file_;
	uint64_t offset_ = 0;
};

/* Since it has no Prefetch(), RocksDB reads ahead by itself. */
class RandomReader : public FSRandomAccessFile
{
public:
	explicit RandomReader(OpenFile file) : file_(std::move(file))
	{
	}

	IOStatus Read(uint64_t offset, size_t length, const IOOptions &options, Slice *result,
		      char *scratch, IODebugContext *) const override
	{
		return file_.Read(offset, length, ClassOf(options), result, scratch);
	}

	IOStatus MultiRead(FSReadRequest *requests, size_t count, const IOOptions &options,
			   IODebugContext *) override
	{
		return file_.Read(requests, count, ClassOf(options));
	}

private:
	const OpenFile file_;
};

} // namespace

std::unique_ptr<FSSequentialFile> NewSequentialReader(OpenFile file)
{
	return std::make_unique<SequentialReader>(std::move(file));
}

std::unique_ptr<FSRandomAccessFile> NewRandomReader(OpenFile file)
{
	return std::make_unique<RandomReader>(std::move(file));
}

} // namespace opf
