llm_library(llm_cuda_loader SOURCES load.c LINK llm_common ${CMAKE_DL_LIBS})

# ASan takes addresses that NVIDIA's driver needs.
if(LLM_SANITIZE)
  set(default OFF)
else()
  set(default ON)
endif()
option(LLM_CUDA "Build the CUDA backend if the CUDA Toolkit is found" ${default})
if(NOT LLM_CUDA)
  return()
endif()
find_package(CUDAToolkit 12.0 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas)
  message(STATUS "The CUDA backend is not built: it needs the CUDA Toolkit, 12.0 or later, with cuBLAS")
  return()
endif()
include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

llm_cuda_kernels(kernel_objects
  device/attention_decode.cu
  device/attention_prefill.cu
  device/attention_wide.cu
  device/choose.cu
  device/entries.cu
  device/entry_attention.cu
  device/fine_rows.cu
  device/product_bf16.cu
  device/product_fp16.cu
  device/product_fp32.cu
  device/recurrent.cu
  device/route.cu
  device/rows.cu
  device/sample.cu
  device/scan.cu
  device/select.cu
  device/store.cu
  device/streams.cu
  device/weight_rows.cu
)
add_library(llm_cuda MODULE
  attention.c
  backend.c
  experts.c
  fine_matrix.c
  matrix.c
  memory.c
  mixers.c
  operations.c
  product_cuts.c
  products.c
  scales.c
  status.c
  step.c
  ${kernel_objects})
target_link_libraries(llm_cuda PRIVATE CUDA::cublas stdc++)
add_library(llm_cuda_probe MODULE probe.c)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_ROOT PATH_SUFFIXES lib)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  target_sources(llm_cuda PRIVATE collectives.c groups.c)
  target_compile_definitions(llm_cuda PRIVATE LLM_NCCL)
  target_include_directories(llm_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(llm_cuda PRIVATE ${NCCL_LIBRARY})
else()
  message(WARNING "NCCL is not found, so a replica can use only one GPU. NCCL_ROOT may name its folder")
endif()

# With the new tags, LD_LIBRARY_PATH comes before the folders that the libraries were found in.
foreach(module llm_cuda llm_cuda_probe)
  llm_strict(${module})
  target_compile_options(${module} PRIVATE -g1) # so that tools can name the line of a call
  target_link_libraries(${module} PRIVATE llm_common CUDA::cudart)
  target_link_options(${module} PRIVATE LINKER:--enable-new-dtags,--no-undefined,--as-needed
                                        LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${module} LIBRARY DESTINATION lib)
endforeach()
