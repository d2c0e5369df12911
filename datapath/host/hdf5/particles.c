/*
 * opf-particles: an ordinary parallel HDF5 program that knows nothing of nvmeopf. In each time step
 * every rank writes its particles' eight properties, or reads and checks them.
 */
#include <getopt.h>
#include <hdf5.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION 1
#define PROPERTIES 8

static const char *const names[PROPERTIES] = {"x", "y", "z", "px", "py", "pz", "id_1", "id_2"};
static const char usage[] =
	"Usage: opf-particles write|read FILE [options]\n"
	"  --particles N    of each rank (1048576)\n"
	"  --steps N        (1)\n"
	"  --call N         particles in one H5Dwrite or H5Dread (all of a rank's)\n"
	"  --interleave N   the ranks take turns in the file, N particles at a time\n"
	"  --collective     collective data and metadata\n"
	"  --file-per-rank  FILE.RANK, through HDF5's default driver\n";

static struct {
	bool writes;
	int is_collective, has_own_file;
	const char *path;
	hsize_t particles, steps, call, interleave;
	int rank, ranks;
} job = {.particles = 1 << 20, .steps = 1};

static void fail(const char *what)
{
	fprintf(stderr, "opf-particles: rank %d: %s\n", job.rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static hid_t checked(hid_t result, const char *call)
{
	if (result < 0)
		fail(call);
	return result;
}

#define CHECK(call) checked(call, #call " failed")

static hsize_t positive(const char *text)
{
	char *end;
	long long value = strtoll(text, &end, 10);

	if (*end || value < 1 || value > INT64_C(1) << 40)
		fail(usage);
	return value;
}

static void read_options(int argc, char **argv)
{
	hsize_t *const numbers[] = {&job.particles, &job.steps, &job.call, &job.interleave};
	const struct option options[] = {
		{"particles", required_argument, NULL, 1},
		{"steps", required_argument, NULL, 2},
		{"call", required_argument, NULL, 3},
		{"interleave", required_argument, NULL, 4},
		{"collective", no_argument, &job.is_collective, true},
		{"file-per-rank", no_argument, &job.has_own_file, true},
		{0},
	};

	for (int found; (found = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (found == '?')
			fail(usage);
		else if (found)
			*numbers[found - 1] = positive(optarg);
	}
	if (argc - optind != 2 || (strcmp(argv[optind], "write") && strcmp(argv[optind], "read")))
		fail(usage);
	job.writes = *argv[optind] == 'w';
	job.path = argv[optind + 1];
	job.call = job.call ?: job.particles;
	if (job.interleave && (job.particles % job.interleave || job.call % job.interleave))
		fail("--interleave must divide --particles and --call");
}

static hid_t open_file(void)
{
	hid_t access = CHECK(H5Pcreate(H5P_FILE_ACCESS)), file;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), job.has_own_file ? "%s.%d" : "%s", job.path, job.rank);
	if (!job.has_own_file) {
		CHECK(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
		CHECK(H5Pset_all_coll_metadata_ops(access, job.is_collective));
		CHECK(H5Pset_coll_metadata_write(access, job.is_collective));
	}
	file = CHECK(job.writes ? H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access) :
				  H5Fopen(path, H5F_ACC_RDONLY, access));
	CHECK(H5Pclose(access));
	return file;
}

/* Where this rank's particles from `first` on are in the file. */
static void choose(hid_t space, hsize_t first, hsize_t count)
{
	const hsize_t sharers = job.has_own_file ? 1 : job.ranks,
		      place = job.has_own_file ? 0 : job.rank;
	const hsize_t block = job.interleave ?: count, blocks = count / block,
		      stride = block * sharers;
	const hsize_t start =
		job.interleave ? first * sharers + place * block : place * job.particles + first;

	CHECK(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, &stride, &blocks, &block));
}

static void move_property(hid_t group, const char *name, hid_t transfer, uint32_t *values)
{
	const hsize_t total = job.particles * (job.has_own_file ? 1 : job.ranks);
	hid_t space = CHECK(H5Screate_simple(1, &total, NULL));
	hid_t set = CHECK(job.writes ? H5Dcreate2(group, name, H5T_NATIVE_UINT32, space,
						  H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT) :
				       H5Dopen2(group, name, H5P_DEFAULT));

	for (hsize_t first = 0; first < job.particles; first += job.call) {
		const hsize_t count =
			job.particles - first < job.call ? job.particles - first : job.call;
		hid_t memory = CHECK(H5Screate_simple(1, &count, NULL));

		choose(space, first, count);
		if (job.writes)
			CHECK(H5Dwrite(set, H5T_NATIVE_UINT32, memory, space, transfer,
				       values + first));
		else
			CHECK(H5Dread(set, H5T_NATIVE_UINT32, memory, space, transfer,
				      values + first));
		CHECK(H5Sclose(memory));
	}
	CHECK(H5Dclose(set));
	CHECK(H5Sclose(space));
}

/* Only a rank's first value of each property differs by step, so that nothing is computed while
 * timed. */
static uint32_t value_of(hsize_t step, int property, hsize_t particle)
{
	return (particle + job.rank * job.particles) * 2654435761u + property +
	       (particle ? 0 : step * PROPERTIES);
}

static void move_step(hid_t file, hid_t transfer, hsize_t step, uint32_t *values)
{
	char name[32];
	hid_t group;

	snprintf(name, sizeof(name), "step%llu", (unsigned long long)step);
	group = CHECK(job.writes ? H5Gcreate2(file, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT) :
				   H5Gopen2(file, name, H5P_DEFAULT));
	for (int property = 0; property < PROPERTIES; property++) {
		uint32_t *own = values + property * job.particles;

		*own = job.writes ? value_of(step, property, 0) : ~*own;
		move_property(group, names[property], transfer, own);
		if (*own != value_of(step, property, 0))
			fail("a particle was read wrong");
	}
	CHECK(H5Gclose(group));
}

/* From before the file is opened until every rank has flushed and closed it. */
static double timed_run(uint32_t *values)
{
	hid_t transfer = CHECK(H5Pcreate(H5P_DATASET_XFER)), file;
	double began;

	if (job.is_collective && !job.has_own_file)
		CHECK(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
	MPI_Barrier(MPI_COMM_WORLD);
	began = MPI_Wtime();
	file = open_file();
	for (hsize_t step = 0; step < job.steps; step++)
		move_step(file, transfer, step, values);
	if (job.writes)
		CHECK(H5Fflush(file, H5F_SCOPE_LOCAL));
	CHECK(H5Fclose(file));
	CHECK(H5Pclose(transfer));
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Wtime() - began;
}

int main(int argc, char **argv)
{
	uint32_t *values;
	double seconds;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	read_options(argc, argv);
	values = calloc(PROPERTIES * job.particles, sizeof(*values));
	if (!values)
		fail("out of memory");
	for (hsize_t i = 0; i < PROPERTIES * job.particles; i++)
		values[i] = value_of(0, i / job.particles, i % job.particles) ^ !job.writes;
	seconds = timed_run(values);
	for (hsize_t i = 0; i < PROPERTIES * job.particles; i++) {
		if (values[i] != value_of(job.steps - 1, i / job.particles, i % job.particles))
			fail("a particle was read wrong");
	}
	if (job.rank == 0)
		printf("{\"version\": %d, \"ranks\": %d, \"bytes\": %" PRIu64
		       ", \"seconds\": %.6f}\n",
		       FORMAT_VERSION, job.ranks,
		       (uint64_t)(job.ranks * job.steps * PROPERTIES * job.particles *
				  sizeof(*values)),
		       seconds);
	free(values);
	return MPI_Finalize();
}
