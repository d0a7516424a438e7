find_package(MPI REQUIRED COMPONENTS C)

llm_library(llm_link SOURCES link.c link_join.c link_relay.c LINK llm_proto llm_text)

llm_program(llm-worker
  SOURCES device.c follow.c lead.c main.c muster.c pipeline.c pulse.c reduce.c start.c world.c
  LINK llm_checkpoint llm_cpu llm_cuda_loader llm_engine llm_link MPI::MPI_C)
