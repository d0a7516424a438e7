# The simulator follows nvcc's private launch interface, which changes between major versions.
find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_VERSION_MAJOR EQUAL 13)
  message(STATUS "gpusim is not built: it needs the CUDA Toolkit, version 13")
  return()
endif()

# One library stands in for three, under each of their names.
add_library(gpusim_library SHARED
  heap.c machine.c report.c
  api/copies.c api/cublas.c api/graphs.c api/launch.c api/runtime.c api/streams.c
  device/guard.c device/journal.c device/memory.c device/stream.c
  ptx/access.c ptx/arithmetic.c ptx/avx512.c ptx/collective.c ptx/decode.c ptx/describe.c ptx/execute.c
  ptx/forms.c ptx/lexer.c ptx/locate.c ptx/loops.c ptx/module.c ptx/races.c ptx/registers.c ptx/shadow.c
  ptx/tally.c)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  target_sources(gpusim_library PRIVATE api/collectives.c api/nccl.c device/clique.c)
  target_include_directories(gpusim_library SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
llm_strict(gpusim_library)
target_include_directories(gpusim_library SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpusim_library PRIVATE llm_common)
target_link_options(gpusim_library PRIVATE
  LINKER:--no-undefined,-z,nodelete,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# It runs where it is built, and a warp's 32 lanes want the widest vectors there.
target_compile_options(gpusim_library PRIVATE -O3 -fno-trapping-math -fno-semantic-interposition)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(gpusim_library PRIVATE -march=native -mtune=skylake-avx512 -mprefer-vector-width=512)
endif()

set(libraries ${CMAKE_CURRENT_BINARY_DIR}/lib)
set_target_properties(gpusim_library PROPERTIES OUTPUT_NAME gpusim LIBRARY_OUTPUT_DIRECTORY ${libraries})
file(MAKE_DIRECTORY ${libraries})
foreach(name libcudart.so.13 libcublas.so.13 libnccl.so.2)
  file(CREATE_LINK libgpusim.so ${libraries}/${name} SYMBOLIC)
endforeach()

llm_program(gpusim SOURCES main.c LINK llm_common)
target_compile_definitions(gpusim PRIVATE GPUSIM_LIBRARIES="${libraries}")
add_dependencies(gpusim gpusim_library)
set_target_properties(gpusim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(test ${PROJECT_SOURCE_DIR}/tests/unit/test_gpusim_forms.c)
llm_program(test_gpusim_forms SOURCES ${test} $<TARGET_OBJECTS:gpusim_library> LINK llm_common PkgConfig::CMOCKA)
add_test(NAME unit.gpusim_forms COMMAND test_gpusim_forms)

find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_ROOT PATH_SUFFIXES lib)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  add_subdirectory(cases)
endif()
