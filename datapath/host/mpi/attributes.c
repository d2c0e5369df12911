/* What a program can ask of an open file, and set on it. Hints are taken and have no effect. */
#include "host/mpi/mpi_io.h"

OPF_EXPORT(int, MPI_File_get_amode, (MPI_File handle, int *mode))
{
	const struct opf_mpi_file *own = opf_mpi_find(handle);

	if (!own)
		return OPF_PASS(MPI_File_get_amode)(handle, mode);
	*mode = own->mode;
	return MPI_SUCCESS;
}

OPF_EXPORT(int, MPI_File_get_group, (MPI_File handle, MPI_Group *group))
{
	const struct opf_mpi_file *own = opf_mpi_find(handle);

	return own ? PMPI_Comm_group(own->comm, group) :
		     OPF_PASS(MPI_File_get_group)(handle, group);
}

OPF_EXPORT(int, MPI_File_get_info, (MPI_File handle, MPI_Info *info))
{
	return opf_mpi_find(handle) ? PMPI_Info_create(info) :
				      OPF_PASS(MPI_File_get_info)(handle, info);
}

OPF_EXPORT(int, MPI_File_set_info, (MPI_File handle, MPI_Info info))
{
	return opf_mpi_find(handle) ? MPI_SUCCESS : OPF_PASS(MPI_File_set_info)(handle, info);
}

OPF_EXPORT(int, MPI_File_get_atomicity, (MPI_File handle, int *is_atomic))
{
	if (!opf_mpi_find(handle))
		return OPF_PASS(MPI_File_get_atomicity)(handle, is_atomic);
	*is_atomic = false;
	return MPI_SUCCESS;
}

OPF_EXPORT(int, MPI_File_set_atomicity, (MPI_File handle, int is_atomic))
{
	const struct opf_mpi_file *own = opf_mpi_find(handle);

	if (!own)
		return OPF_PASS(MPI_File_set_atomicity)(handle, is_atomic);
	return is_atomic ? opf_mpi_refuse(own, "atomic mode") : MPI_SUCCESS;
}

OPF_EXPORT(int, MPI_File_set_errhandler, (MPI_File handle, MPI_Errhandler handler))
{
	struct opf_mpi_file *own = opf_mpi_find(handle);

	if (!own)
		return OPF_PASS(MPI_File_set_errhandler)(handle, handler);
	if (handler != MPI_ERRORS_RETURN && handler != MPI_ERRORS_ARE_FATAL)
		return opf_mpi_refuse(own, "an error handler of the program's own");
	own->errors_are_fatal = handler == MPI_ERRORS_ARE_FATAL;
	return MPI_SUCCESS;
}
