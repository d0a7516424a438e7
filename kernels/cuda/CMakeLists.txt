llm_library(llm_cuda_loader SOURCES load.c LINK llm_common ${CMAKE_DL_LIBS})
