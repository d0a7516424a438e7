# Finds MPI, and the mpirun that belongs to it. -DMPI_HOME=PREFIX chooses among several.

# On Debian the plain names lead to whichever MPI is the default, and that may change after the build.
find_program(default_mpicc mpicc)
mark_as_advanced(default_mpicc)
if(NOT MPI_HOME AND NOT DEFINED ENV{MPI_HOME} AND NOT MPI_C_COMPILER AND EXISTS ${default_mpicc}.openmpi)
  set(MPI_EXECUTABLE_SUFFIX .openmpi)
endif()
find_package(MPI REQUIRED COMPONENTS C)

get_filename_component(mpi_programs "${MPI_C_COMPILER}" DIRECTORY)
find_program(LLM_MPIRUN NAMES mpirun.openmpi mpirun NAMES_PER_DIR HINTS ${mpi_programs}
             DOC "The mpirun that llm-cluster prefers")

# The version is 0 for another MPI, whose ranks llm-cluster cannot start.
file(STRINGS ${MPI_C_HEADER_DIR}/mpi.h mpi_version REGEX "^#define OMPI_(MAJOR|MINOR|RELEASE)_VERSION ")
string(REGEX MATCHALL "[0-9]+" mpi_version "${mpi_version}")
if(NOT mpi_version)
  message(WARNING "This is not Open MPI, which llm-cluster needs. Choose that with -DMPI_HOME=PREFIX")
  set(mpi_version 0)
endif()
list(GET mpi_version 0 mpi_major)
list(JOIN mpi_version . mpi_version)

# Tells a target which MPI this is, without linking it.
add_library(llm_mpi_facts INTERFACE)
target_compile_definitions(llm_mpi_facts INTERFACE
  LLM_MPIRUN="${LLM_MPIRUN}" LLM_MPI_VERSION="${mpi_version}" LLM_MPI_MAJOR=${mpi_major})
