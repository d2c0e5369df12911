/*
 * RocksDB's open files. The file library keeps their names, sizes and extents, and does one call at
 * a time. So the data does not pass through it: each thread moves its own, straight on the pool.
 */
#ifndef OPF_ROCKSDB_FILES_H
#define OPF_ROCKSDB_FILES_H

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include <rocksdb/file_system.h>

#include "host/rocksdb/library.h"

namespace opf
{

/* What all who have a file open know of it. Its writer keeps that up to date. */
class Contents
{
public:
	explicit Contents(std::shared_ptr<Pool> owner) : pool(std::move(owner))
	{
	}
	~Contents();

	/* Takes the extents from the table. `*stored` gets the size that is there. */
	int Load(opf_file *file, uint64_t *stored);
	/* Where its blocks end, in bytes. */
	uint64_t Reserved() const;
	/* Adds the transfers of whole blocks for that range. A hole is zeroed in `data` instead. */
	void Map(opf_pool_op op, unsigned flags, uint64_t offset, uint64_t length, char *data,
		 std::vector<opf_pool_io> *ios) const;

	const std::shared_ptr<Pool> pool;
	/* Up to here it can be read. The table's size may be less or, for a log, more. */
	std::atomic<uint64_t> size{0};

private:
	mutable std::shared_mutex mutex_;
	opf_extents extents_{};
};

/* Holds a file in the table, so that its blocks stay its own even if it is deleted. */
struct OpenFile {
	std::string path;
	std::unique_ptr<opf_file, int (*)(opf_file *)> handle{nullptr, opf_file_close};
	std::shared_ptr<Contents> contents;

	OpenFile() = default;
	OpenFile(OpenFile &&) = default;
	/* The pool must outlast the handle. */
	~OpenFile()
	{
		handle.reset();
	}

	rocksdb::IOStatus Status(int rc) const
	{
		return contents->pool->Status(rc, path);
	}
	/* Sets each request's result and status. */
	rocksdb::IOStatus Read(rocksdb::FSReadRequest *requests, size_t count,
			       unsigned flags) const;
	rocksdb::IOStatus Read(uint64_t offset, size_t length, unsigned flags,
			       rocksdb::Slice *result, char *scratch) const;
};

/* readers.cc */
std::unique_ptr<rocksdb::FSSequentialFile> NewSequentialReader(OpenFile file);
std::unique_ptr<rocksdb::FSRandomAccessFile> NewRandomReader(OpenFile file);

/* writer.cc */

enum class Purpose {
	kWriteAheadLog,
	kInfoLog,
	kOther,
};

/* It appends to what the file has. */
rocksdb::IOStatus NewWriter(OpenFile file, const rocksdb::FileOptions &options, Purpose purpose,
			    std::unique_ptr<rocksdb::FSWritableFile> *writer);

inline uint64_t BlockStart(uint64_t offset)
{
	return offset - offset % OPF_FILES_BLOCK;
}

inline uint64_t BlockEnd(uint64_t offset)
{
	return opf_blocks_for(offset) * OPF_FILES_BLOCK;
}

} // namespace opf

#endif
