/*
 * A file that grows at its end. Flush() sends what was appended to both copies, so that it outlives
 * the process, as it would in the kernel's page cache.
 *
 * A file's size in the table is recorded when it is synced or closed. For the write-ahead log that
 * would lose what was only flushed, and to record it at each flush would double each write. So the
 * log's size stays ahead, at the end of its blocks, until it is closed. Those blocks are zero, and
 * RocksDB skips zeros in a log.
 */
#include <cerrno>

#include "host/rocksdb/files.h"

namespace opf
{
namespace
{

using namespace rocksdb;

constexpr size_t kMostBuffered = OPF_MIB;

class Writer : public FSWritableFile
{
public:
	Writer(OpenFile file, const FileOptions &options, Purpose purpose)
	    : FSWritableFile(options), file_(std::move(file)), contents_(*file_.contents),
	      is_log_(purpose == Purpose::kWriteAheadLog),
	      is_info_log_(purpose == Purpose::kInfoLog)
	{
	}

	~Writer() override
	{
		Close(IOOptions(), nullptr).PermitUncheckedError();
	}

	/* Goes on from the size that the table has. */
	IOStatus Load()
	{
		IOStatus status = file_.Status(contents_.Load(file_.handle.get(), &recorded_));
		Slice found;

		if (!status.ok())
			return status;
		contents_.size = recorded_;
		start_ = BlockStart(recorded_);
		buffer_.resize(recorded_ - start_);
		return file_.Read(start_, buffer_.size(), OPF_LS, &found, buffer_.data());
	}

	using FSWritableFile::Append;
	IOStatus Append(const Slice &data, const IOOptions &options, IODebugContext *) override
	{
		const std::lock_guard lock(mutex_);

		buffer_.append(data.data(), data.size());
		return Outcome(buffer_.size() >= kMostBuffered ? Send(options) : 0);
	}

	/* The information log is never synced, and is of most use after a crash. */
	IOStatus Flush(const IOOptions &options, IODebugContext *) override
	{
		const std::lock_guard lock(mutex_);
		const int rc = Send(options);

		return Outcome(rc || !is_info_log_ ? rc : Record(contents_.size));
	}

	/* The data is on the medium before the size that covers it. Appending goes on meanwhile. */
	IOStatus Sync(const IOOptions &options, IODebugContext *) override
	{
		std::unique_lock lock(mutex_);
		int rc = Send(options);
		const uint64_t size = contents_.size;

		lock.unlock();
		rc = rc ? rc : opf_pool_flush(contents_.pool->get());
		lock.lock();
		if (!rc && size > recorded_ && !(rc = Record(size)))
			rc = opf_file_sync(file_.handle.get());
		return file_.Status(rc);
	}

	bool IsSyncThreadSafe() const override
	{
		return true;
	}

	IOStatus Truncate(uint64_t size, const IOOptions &options, IODebugContext *) override
	{
		const std::lock_guard lock(mutex_);
		int rc = Send(options);

		rc = rc ? rc : Record(contents_.size);
		rc = rc ? rc : opf_file_resize(file_.handle.get(), size);
		return rc ? file_.Status(rc) : Load();
	}

	/* Even after a failure, the size must cover all that was written. */
	IOStatus Close(const IOOptions &options, IODebugContext *) override
	{
		const std::lock_guard lock(mutex_);

		if (!file_.handle)
			return IOStatus::OK();
		const int sent = Send(options);
		const int recorded = recorded_ > contents_.size ?
					     opf_file_resize(file_.handle.get(), contents_.size) :
					     Record(contents_.size);
		const int closed = opf_file_close(file_.handle.release());

		return file_.Status(sent ? sent : recorded ? recorded : closed);
	}

	uint64_t GetFileSize(const IOOptions &, IODebugContext *) override
	{
		const std::lock_guard lock(mutex_);

		return start_ + buffer_.size();
	}

private:
	/* RocksDB's logger ignores a failure, and then fails an assertion. So its lines are
	 * dropped. */
	IOStatus Outcome(int rc)
	{
		if (rc && is_info_log_)
			buffer_.resize(contents_.size - start_);
		return file_.Status(is_info_log_ ? 0 : rc);
	}

	/* Only a flush or a compaction gives a priority to a file other than the log. */
	unsigned ClassOf(const IOOptions &options) const
	{
		const bool has_priority = options.rate_limiter_priority != Env::IO_TOTAL ||
					  io_priority_ != Env::IO_TOTAL;

		return has_priority && !is_log_ ? OPF_TC : OPF_LS;
	}

	int Reserve(uint64_t end)
	{
		const bool has_blocks = end <= contents_.Reserved() && start_ >= reserved_from_;

		if (has_blocks && (!is_log_ || end <= recorded_))
			return 0;
		const int rc = opf_file_reserve(file_.handle.get(), start_, end - start_, is_log_);

		reserved_from_ = rc ? UINT64_MAX : start_;
		return rc ? rc : contents_.Load(file_.handle.get(), &recorded_);
	}

	/* The last block goes out with zeros after its data, and again once it has more. */
	int Send(const IOOptions &options)
	{
		const uint64_t length = buffer_.size(), end = start_ + length;
		std::vector<opf_pool_io> ios;
		int rc = file_.handle ? 0 : -EBADF;

		if (rc || end == contents_.size || (rc = Reserve(end)))
			return rc;
		buffer_.resize(BlockEnd(length));
		contents_.Map(OPF_POOL_WRITE, ClassOf(options), start_, buffer_.size(),
			      buffer_.data(), &ios);
		rc = opf_pool_transfer(contents_.pool->get(), ios.data(), ios.size());
		buffer_.resize(length);
		if (rc)
			return rc;
		buffer_.erase(0, BlockStart(length));
		start_ = BlockStart(end);
		contents_.size = end;
		return 0;
	}

	int Record(uint64_t size)
	{
		if (size <= recorded_)
			return 0;
		const int rc = file_.handle ? opf_file_extend(file_.handle.get(), size) : -EBADF;

		recorded_ = rc ? recorded_ : size;
		return rc;
	}

	OpenFile file_;
	Contents &contents_;
	const bool is_log_, is_info_log_;
	std::mutex mutex_;
	std::string buffer_; /* The file from `start_` on, which begins a block. */
	uint64_t start_ = 0;
	uint64_t recorded_ = 0; /* The size in the table. */
	/* From here on the file has no hole, and the medium knows of its blocks and its writer. */
	uint64_t reserved_from_ = UINT64_MAX;
};

} // namespace

IOStatus NewWriter(OpenFile file, const FileOptions &options, Purpose purpose,
		   std::unique_ptr<FSWritableFile> *writer)
{
	auto made = std::make_unique<Writer>(std::move(file), options, purpose);
	IOStatus status = made->Load();

	if (status.ok())
		*writer = std::move(made);
	return status;
}

} // namespace opf
