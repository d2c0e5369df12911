/* The core workloads of "Benchmarking Cloud Serving Systems with YCSB", but for the scans of E. */
#ifndef OPF_YCSB_WORKLOAD_H
#define OPF_YCSB_WORKLOAD_H

#include <atomic>
#include <mutex>
#include <string>

#include <rocksdb/db.h>

extern "C" {
#include "core/histogram.h"
#include "host/zipf.h"
}

namespace ycsb
{

enum class Write {
	kUpdate,
	kInsert, /* The reads then favour the latest records. */
	kReadModifyWrite,
};

struct Mix {
	char name;
	unsigned read_percent;
	Write write;
};

constexpr Mix kMixes[] = {
	{'a', 50, Write::kUpdate}, {'b', 95, Write::kUpdate},	       {'c', 100, Write::kUpdate},
	{'d', 95, Write::kInsert}, {'f', 50, Write::kReadModifyWrite},
};

/* What one thread has done. */
struct Tally {
	uint64_t operations = 0, reads = 0, writes = 0, longest_ns = 0;
	opf_histogram latency{}; /* Of the reads. */
};

class Workload
{
public:
	Workload(rocksdb::DB *db, Mix mix, uint64_t records, size_t value_size, bool syncs);

	/* Stores every record, and leaves RocksDB with nothing to compact. */
	rocksdb::Status Load();
	/* One operation, from any thread. A read of a wrong value, or of none, is a failure. */
	rocksdb::Status Step(uint64_t *random, Tally *tally);

private:
	std::string Value(uint64_t key, uint64_t version) const;
	rocksdb::Status Read(uint64_t record, Tally *tally);
	rocksdb::Status Put(uint64_t record, uint64_t *random, Tally *tally);
	rocksdb::Status Insert(uint64_t *random, Tally *tally);

	rocksdb::DB *const db_;
	const Mix mix_;
	const size_t value_size_;
	rocksdb::WriteOptions writing_;
	zipf popularity_;
	std::atomic<uint64_t> records_;
	std::mutex inserting_;
};

} // namespace ycsb

#endif
