set(LLM_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "GPUs to make machine code for. The driver compiles the PTX for any other from 80 up")
if(NOT DEFINED CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
endif()

# llm_cuda_kernels(VARIABLE file.cu...) compiles the files, and sets VARIABLE to their objects.
# All machine code comes from the one PTX that is embedded. What ptxas says of it is kept in file.cu.log.
function(llm_cuda_kernels variable)
  list(TRANSFORM LLM_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE codes)
  list(PREPEND codes compute_80)
  list(JOIN codes "," codes)
  set(keep_log [["$@" 2>"$0" || (grep -v -e '^ptxas info' -e 'bytes stack frame' "$0" >&2 && false)]])
  set(objects)
  foreach(source ${ARGN})
    get_filename_component(name ${source} NAME)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_custom_command(OUTPUT ${stem}.o BYPRODUCTS ${stem}.log DEPENDS ${source} DEPFILE ${stem}.d
      COMMENT "Building CUDA object ${name}.o" VERBATIM COMMAND_EXPAND_LISTS
      COMMAND sh -c ${keep_log} ${stem}.log ${CMAKE_CUDA_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE}
              -std=c++17 -O2 -arch=compute_80 -code=${codes} --no-compress -lineinfo -Xptxas=-v
              -Xcompiler=-fPIC,-Wall $<$<BOOL:${LLM_WERROR}>:--Werror=all-warnings> -I${PROJECT_SOURCE_DIR}
              -MD -MF ${stem}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${stem}.o)
    list(APPEND objects ${stem}.o)
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
