#include "host/ycsb/workload.h"

#include <algorithm>
#include <cinttypes>
#include <vector>

namespace ycsb
{
namespace
{

using rocksdb::Status;

constexpr double kSkew = 0.99;

/* As in YCSB, records that follow each other lie far apart. No two have the same key. */
uint64_t KeyOf(uint64_t record)
{
	return opf_random(&record);
}

std::string Text(uint64_t key)
{
	char text[32];

	snprintf(text, sizeof(text), "user%016" PRIx64, key);
	return text;
}

} // namespace

Workload::Workload(rocksdb::DB *db, Mix mix, uint64_t records, size_t value_size, bool syncs)
    : db_(db), mix_(mix), value_size_(value_size), records_(records)
{
	writing_.sync = syncs;
	zipf_init(&popularity_, kSkew, records, 0);
}

/* Its version, and then bytes that follow from that and the key, and do not compress. */
std::string Workload::Value(uint64_t key, uint64_t version) const
{
	std::string value(value_size_, '\0');
	uint64_t random = key ^ version, word = version;

	for (size_t at = 0; at < value_size_; at += sizeof(word), word = opf_random(&random))
		memcpy(&value[at], &word, std::min(sizeof(word), value_size_ - at));
	return value;
}

/* In the order of their keys, so that each is written only once. */
Status Workload::Load()
{
	std::vector<uint64_t> keys(records_);
	rocksdb::WriteOptions unlogged;

	unlogged.disableWAL = true;
	for (uint64_t record = 0; record < keys.size(); record++)
		keys[record] = KeyOf(record);
	std::sort(keys.begin(), keys.end());
	for (const uint64_t key : keys) {
		if (Status status = db_->Put(unlogged, Text(key), Value(key, 0)); !status.ok())
			return status;
	}
	return db_->CompactRange(rocksdb::CompactRangeOptions(), nullptr, nullptr);
}

Status Workload::Read(uint64_t record, Tally *tally)
{
	const uint64_t key = KeyOf(record), began = opf_clock_ns();
	std::string value;
	Status status = db_->Get(rocksdb::ReadOptions(), Text(key), &value);
	const uint64_t ns = opf_clock_ns() - began;
	uint64_t version = 0;

	if (!status.ok())
		return status.IsNotFound() ? Status::Corruption(Text(key), "it is missing") :
					     status;
	memcpy(&version, value.data(), std::min(sizeof(version), value.size()));
	if (value != Value(key, version))
		return Status::Corruption(Text(key), "it has a value that was never written");
	opf_histogram_add(&tally->latency, ns);
	tally->longest_ns = std::max(tally->longest_ns, ns);
	tally->reads++;
	return status;
}

Status Workload::Put(uint64_t record, uint64_t *random, Tally *tally)
{
	const uint64_t key = KeyOf(record);

	tally->writes++;
	return db_->Put(writing_, Text(key), Value(key, opf_random(random)));
}

/* One at a time, so that every record below the count can be read. */
Status Workload::Insert(uint64_t *random, Tally *tally)
{
	const std::lock_guard lock(inserting_);
	Status status = Put(records_, random, tally);

	records_ += status.ok();
	return status;
}

Status Workload::Step(uint64_t *random, Tally *tally)
{
	const bool only_reads = opf_random(random) % 100 < mix_.read_percent;

	tally->operations++;
	if (mix_.write == Write::kInsert)
		return only_reads ? Read(records_ - zipf_draw_rank(&popularity_, random), tally) :
				    Insert(random, tally);
	const uint64_t record = zipf_draw(&popularity_, random);
	const bool reads = only_reads || mix_.write == Write::kReadModifyWrite;
	Status status = reads ? Read(record, tally) : Status::OK();

	return only_reads || !status.ok() ? status : Put(record, random, tally);
}

} // namespace ycsb
