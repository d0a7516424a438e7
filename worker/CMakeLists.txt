llm_library(llm_link SOURCES link.c link_join.c link_relay.c LINK llm_proto llm_text)

foreach(folder checkpoint common engine kernels model worker)
  list(APPEND edition_patterns ${PROJECT_SOURCE_DIR}/${folder}/*.[ch] ${PROJECT_SOURCE_DIR}/${folder}/*.cu*)
endforeach()
file(GLOB_RECURSE edition_files CONFIGURE_DEPENDS ${edition_patterns})
add_custom_command(OUTPUT edition.c DEPENDS ${edition_files} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${edition_files}" -DOUTPUT=edition.c -P ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake)

pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.1)
llm_program(llm-worker
  SOURCES courier.c delivery.c device.c draft.c feed.c follow.c grammars.c identity.c launcher.c lead.c main.c muster.c numa.c pipeline.c probe.c
          pulse.c reduce.c start.c supply.c trace.c vigil.c warm_up.c warnings.c world.c ${CMAKE_CURRENT_BINARY_DIR}/edition.c
  LINK llm_checkpoint llm_cpu llm_cuda_loader llm_engine llm_grammar llm_link llm_mpi_facts MPI::MPI_C PkgConfig::HWLOC)
install(TARGETS llm-worker)
