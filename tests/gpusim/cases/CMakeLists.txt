# These need only PTX. They link NVIDIA's own libraries, as the plug-in does.
foreach(name counts instructions kernels main nccl runtime)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${name}.cu cases.cuh COMMENT "Building CUDA object ${name}.o"
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -arch=compute_80 -code=compute_80 --no-compress -lineinfo
            --extended-lambda -Xcompiler=-fPIC,-gdwarf-4,-g1 -I${PROJECT_SOURCE_DIR} -I${NCCL_INCLUDE_DIR}
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.o VERBATIM)
  list(APPEND objects ${name}.o)
endforeach()
add_executable(gpusim_cases ${objects})
set_target_properties(gpusim_cases PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(gpusim_cases PRIVATE CUDA::cudart CUDA::cublas ${NCCL_LIBRARY} stdc++ m)
target_link_options(gpusim_cases PRIVATE LINKER:--enable-new-dtags,--as-needed)
