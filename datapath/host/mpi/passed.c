/*
 * MPI calls that we intercept only to fence or to refuse them. Their arguments are all integers and
 * pointers, 14 at most, so one signature passes any of them on.
 */
#include <stdlib.h>

#include "host/mpi/mpi_io.h"

#define WORDS \
	(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f, intptr_t g, \
	 intptr_t h, intptr_t i, intptr_t j, intptr_t k, intptr_t l, intptr_t m, intptr_t n)
#define PASS(name) OPF_PASS(name)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)

/*
 * HDF5 takes it that what one rank wrote before a barrier or a message, another can read after it.
 * So nothing stays buffered across a call by which a rank could hear from another.
 */
#define FENCE(name) \
	OPF_EXPORT(int, MPI_##name, WORDS) \
	{ \
		opf_files_fence(); \
		return PASS(MPI_##name); \
	}

#define REFUSE(name) \
	OPF_EXPORT(int, MPI_File_##name, WORDS) \
	{ \
		const struct opf_mpi_file *own = opf_mpi_find((MPI_File)a); \
\
		return own ? opf_mpi_refuse(own, "MPI_File_" #name) : PASS(MPI_File_##name); \
	}

/* With its form for large counts, from MPI 4. */
#define REFUSE_BOTH(name) REFUSE(name) REFUSE(name##_c)

/* clang-format off */
FENCE(Barrier) FENCE(Bcast) FENCE(Reduce) FENCE(Allreduce) FENCE(Scan) FENCE(Exscan)
FENCE(Gather) FENCE(Gatherv) FENCE(Scatter) FENCE(Scatterv) FENCE(Allgather) FENCE(Allgatherv)
FENCE(Alltoall) FENCE(Alltoallv) FENCE(Alltoallw) FENCE(Reduce_scatter) FENCE(Reduce_scatter_block)
FENCE(Ibarrier) FENCE(Ibcast) FENCE(Ireduce) FENCE(Iallreduce) FENCE(Igather) FENCE(Iallgather)
FENCE(Send) FENCE(Bsend) FENCE(Ssend) FENCE(Rsend) FENCE(Isend) FENCE(Ibsend) FENCE(Issend)
FENCE(Irsend) FENCE(Sendrecv) FENCE(Sendrecv_replace) FENCE(Start) FENCE(Startall)
FENCE(Recv) FENCE(Mrecv) FENCE(Probe) FENCE(Iprobe) FENCE(Mprobe) FENCE(Improbe)
FENCE(Wait) FENCE(Waitall) FENCE(Waitany) FENCE(Waitsome)
FENCE(Test) FENCE(Testall) FENCE(Testany) FENCE(Testsome)
FENCE(Win_fence) FENCE(Win_complete) FENCE(Win_wait) FENCE(Win_unlock) FENCE(Win_unlock_all)
FENCE(Comm_dup) FENCE(Comm_split) FENCE(Finalize)

REFUSE_BOTH(iread) REFUSE_BOTH(iread_all) REFUSE_BOTH(iread_at) REFUSE_BOTH(iread_at_all)
REFUSE_BOTH(iwrite) REFUSE_BOTH(iwrite_all) REFUSE_BOTH(iwrite_at) REFUSE_BOTH(iwrite_at_all)
REFUSE_BOTH(read_shared) REFUSE_BOTH(iread_shared) REFUSE_BOTH(read_ordered)
REFUSE_BOTH(write_shared) REFUSE_BOTH(iwrite_shared) REFUSE_BOTH(write_ordered)
REFUSE_BOTH(read_all_begin) REFUSE_BOTH(read_at_all_begin) REFUSE_BOTH(read_ordered_begin)
REFUSE_BOTH(write_all_begin) REFUSE_BOTH(write_at_all_begin) REFUSE_BOTH(write_ordered_begin)
REFUSE(read_all_end) REFUSE(read_at_all_end) REFUSE(read_ordered_end)
REFUSE(write_all_end) REFUSE(write_at_all_end) REFUSE(write_ordered_end)
REFUSE(read_c) REFUSE(read_all_c) REFUSE(read_at_c) REFUSE(read_at_all_c)
REFUSE(write_c) REFUSE(write_all_c) REFUSE(write_at_c) REFUSE(write_at_all_c)
REFUSE(seek_shared) REFUSE(get_position_shared) REFUSE(get_byte_offset) REFUSE(get_view)
REFUSE_BOTH(get_type_extent) REFUSE(get_errhandler) REFUSE(call_errhandler) REFUSE(c2f)
	/* clang-format on */

	/*
	 * Open MPI waits for other ranks by yielding in a loop. That keeps the core from a rank
	 * that wakes for a completion, often for a whole time slice. Where ranks share a core, it
	 * can sleep instead.
	 */
	OPF_EXPORT(int, sched_yield, (void))
{
	static _Atomic int sleeps = -1;

	if (sleeps < 0)
		sleeps = atoi(getenv("OPF_FILES_SHARES_CORE") ?: "0") > 0;
	return sleeps ? usleep(200) : OPF_PASS(sched_yield)();
}
