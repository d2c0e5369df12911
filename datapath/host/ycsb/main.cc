/* opf-ycsb: makes a database on a pool, runs a YCSB workload on it, and prints JSON. */
#include <getopt.h>
#include <unistd.h>

#include <thread>

#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include "host/json.h"
#include "host/rocksdb/file_system.h"
#include "host/size.h"
#include "host/ycsb/workload.h"

namespace
{

using rocksdb::Status;

constexpr int kFormatVersion = 1;
constexpr char kUsage[] =
	"Usage: opf-ycsb --pool=FILE [OPTION]...\n"
	"Runs a YCSB workload on a new RocksDB database in the pool, and deletes that afterwards.\n"
	"  --workload=a|b|c|d|f  Default: a\n"
	"  --records=N           How many are loaded first. Default: 100000\n"
	"  --value-size=SIZE     Default: 1024\n"
	"  --threads=N           Default: 4\n"
	"  --cache=SIZE          RocksDB's block cache. Default: 8MiB\n"
	"  --write-buffer=SIZE   Its memtable, and the size of its table files. Default: 64MiB\n"
	"  --sync                Sync the log at each write\n"
	"  --seconds=S           How long it measures. Default: 10\n"
	"  --warmup=S            How long it runs before that. Default: 1\n"
	"  --seed=N              Makes each thread's choices repeatable\n"
	"  --name=TEXT           Of the tenant in the results\n"
	"  --start-after=FILE    Once loaded, wait for that file to exist\n";

struct Settings {
	const char *pool = nullptr, *name = "ycsb", *start_after = nullptr;
	ycsb::Mix mix = ycsb::kMixes[0];
	uint64_t records = 100000, value_size = 1024, threads = 4;
	uint64_t cache = 8 * OPF_MIB, write_buffer = 64 * OPF_MIB, seed = opf_clock_ns();
	double seconds = 10, warmup = 1;
	bool syncs = false;
};

[[noreturn]] void Die(const std::string &message)
{
	fprintf(stderr, "opf-ycsb: %s\n", message.c_str());
	exit(2);
}

double Number(const char *name, double least, double most, double value)
{
	char range[64];

	snprintf(range, sizeof(range), "from %.15g to %.15g", least, most);
	if (!(value >= least && value <= most))
		Die(std::string("--") + name + " must be a number " + range);
	return value;
}

double Seconds(const char *name, double least)
{
	char *end;
	const double value = strtod(optarg, &end);

	return Number(name, least, 86400, *end || !*optarg ? -1 : value);
}

ycsb::Mix MixOf(const char *name)
{
	for (const ycsb::Mix &mix : ycsb::kMixes) {
		if (tolower(name[0]) == mix.name && !name[1])
			return mix;
	}
	Die("--workload must be a, b, c, d or f");
}

Settings Parse(int argc, char **argv)
{
	static const option options[] = {
		{"pool", required_argument, nullptr, 'p'},
		{"workload", required_argument, nullptr, 'w'},
		{"records", required_argument, nullptr, 'r'},
		{"value-size", required_argument, nullptr, 'v'},
		{"threads", required_argument, nullptr, 't'},
		{"cache", required_argument, nullptr, 'c'},
		{"write-buffer", required_argument, nullptr, 'b'},
		{"sync", no_argument, nullptr, 'y'},
		{"seconds", required_argument, nullptr, 's'},
		{"warmup", required_argument, nullptr, 'u'},
		{"seed", required_argument, nullptr, 'e'},
		{"name", required_argument, nullptr, 'n'},
		{"start-after", required_argument, nullptr, 'a'},
		{"help", no_argument, nullptr, 'h'},
		{},
	};
	Settings s;
	int index = 0;
	const auto size = [&](double least, double most) -> uint64_t {
		return Number(options[index].name, least, most, opf_parse_size(optarg));
	};

	for (int key; (key = getopt_long(argc, argv, "", options, &index)) != -1;) {
		switch (key) {
		case 'p':
			s.pool = optarg;
			break;
		case 'w':
			s.mix = MixOf(optarg);
			break;
		case 'r':
			s.records = size(1, 1e10);
			break;
		case 'v':
			s.value_size = size(8, 16 * OPF_MIB);
			break;
		case 't':
			s.threads = size(1, 1024);
			break;
		case 'c':
			s.cache = size(1, 0x1p40);
			break;
		case 'b':
			s.write_buffer = size(64 * OPF_KIB, 0x1p36);
			break;
		case 'y':
			s.syncs = true;
			break;
		case 's':
			s.seconds = Seconds("seconds", 0.001);
			break;
		case 'u':
			s.warmup = Seconds("warmup", 0);
			break;
		case 'e':
			s.seed = strtoull(optarg, nullptr, 10);
			break;
		case 'n':
			s.name = optarg;
			break;
		case 'a':
			s.start_after = optarg;
			break;
		default:
			fputs(kUsage, key == 'h' ? stdout : stderr);
			exit(key == 'h' ? 0 : 2);
		}
	}
	if (!s.pool || optind < argc)
		Die("it needs --pool=FILE, and takes only options: see --help");
	return s;
}

/* RocksDB's defaults, with a Bloom filter, and with its levels in proportion to the memtable. */
rocksdb::Options OptionsOf(const Settings &settings, rocksdb::Env *env)
{
	rocksdb::BlockBasedTableOptions table;
	rocksdb::Options options;

	table.block_cache = rocksdb::NewLRUCache(settings.cache);
	table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
	options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
	options.env = env;
	options.create_if_missing = options.error_if_exists = true;
	options.compression = rocksdb::kNoCompression;
	options.write_buffer_size = options.target_file_size_base = settings.write_buffer;
	options.max_bytes_for_level_base = 4 * settings.write_buffer;
	options.compaction_readahead_size = 2 * OPF_MIB;
	options.avoid_flush_during_shutdown = true;
	return options;
}

struct Outcome {
	ycsb::Tally tally;
	Status failure;
};

/* An operation counts if it began in the measured time, however long it then took. */
void Run(const Settings &settings, ycsb::Workload *workload, uint64_t start_ns, uint64_t random,
	 Outcome *outcome)
{
	const uint64_t from = start_ns + settings.warmup * OPF_NS_PER_S;
	const uint64_t until = from + settings.seconds * OPF_NS_PER_S;
	ycsb::Tally ignored;

	for (uint64_t now; outcome->failure.ok() && (now = opf_clock_ns()) < until;)
		outcome->failure = workload->Step(&random, now < from ? &ignored : &outcome->tally);
}

Outcome Measure(const Settings &settings, ycsb::Workload *workload)
{
	std::vector<Outcome> outcomes(settings.threads);
	std::vector<std::thread> threads;
	uint64_t seed = settings.seed;
	Outcome total;

	if (settings.start_after)
		fputs("Ready to start\n", stderr);
	while (settings.start_after && access(settings.start_after, F_OK))
		usleep(1000);
	for (Outcome &outcome : outcomes)
		threads.emplace_back(Run, settings, workload, opf_clock_ns(), opf_random(&seed),
				     &outcome);
	for (size_t i = 0; i < threads.size(); i++) {
		const ycsb::Tally &own = outcomes[i].tally;

		threads[i].join();
		total.tally.operations += own.operations;
		total.tally.reads += own.reads;
		total.tally.writes += own.writes;
		total.tally.longest_ns = std::max(total.tally.longest_ns, own.longest_ns);
		opf_histogram_merge(&total.tally.latency, &own.latency);
		total.failure = total.failure.ok() ? outcomes[i].failure : total.failure;
	}
	return total;
}

/* In the form of opf-load's results. */
void Report(const Settings &settings, const Outcome &outcome, opf_pool_info channel)
{
	const ycsb::Tally &tally = outcome.tally;

	printf("{\"version\": %d, \"seconds\": %.9g, \"tenants\": [{\"name\": ", kFormatVersion,
	       settings.seconds);
	opf_json_string(stdout, settings.name);
	printf(", \"opf\": %s, \"channel\": \"%s\", \"window\": 1, \"completions\": 0,\n",
	       channel.has_opf ? "true" : "false", channel.has_shm ? "shm" : "tcp");
	printf(" \"iops\": %.3f, \"bytes_per_s\": %.0f", tally.operations / settings.seconds,
	       (tally.reads + tally.writes) * settings.value_size / settings.seconds);
	printf(", \"reads\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"verified\": %" PRIu64,
	       tally.reads, tally.writes, tally.reads);
	printf(", \"longest_us\": %.3f, \"errors\": %d, \"first_error\": ",
	       tally.longest_ns / double(OPF_NS_PER_US), !outcome.failure.ok());
	opf_json_string(stdout,
			outcome.failure.ok() ? nullptr : outcome.failure.ToString().c_str());
	fputs(",\n \"latency\": ", stdout);
	opf_json_histogram(stdout, &tally.latency);
	puts("}]}");
}

/* Returns the exit status: 1 if an operation has failed, and 2 if there are no results. */
int Benchmark(const Settings &settings, const std::shared_ptr<opf::Pool> &pool)
{
	const auto env = rocksdb::NewCompositeEnv(opf::NewFileSystem(pool));
	const rocksdb::Options options = OptionsOf(settings, env.get());
	/* No other database has this name. One that a killed run has left is deleted. */
	const std::string path = "/opf-ycsb";
	rocksdb::DB *db = nullptr;
	Status status = rocksdb::DestroyDB(path, options);
	int result = 2;

	status = status.ok() ? rocksdb::DB::Open(options, path, &db) : status;
	ycsb::Workload workload(db, settings.mix, settings.records, settings.value_size,
				settings.syncs);

	if (status.ok() && (status = workload.Load()).ok()) {
		const Outcome outcome = Measure(settings, &workload);

		Report(settings, outcome, opf_pool_get_info(pool->get()));
		status = outcome.failure;
		result = !status.ok();
	}
	if (!status.ok())
		fprintf(stderr, "opf-ycsb: %s\n", status.ToString().c_str());
	delete db;
	rocksdb::DestroyDB(path, options).PermitUncheckedError();
	return result;
}

} // namespace

int main(int argc, char **argv)
{
	const Settings settings = Parse(argc, argv);
	std::string why;
	const std::shared_ptr<opf::Pool> pool = opf::Pool::Open(settings.pool, &why);

	if (!pool)
		Die(why);
	return Benchmark(settings, pool);
}
