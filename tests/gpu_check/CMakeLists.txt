# The program behind tests/gpu-check.sh and `llm-cluster doctor --gpu-check`. It may use no library but NVIDIA's.
if(NOT TARGET llm_cuda)
  if(LLM_GPU_CHECK_ONLY)
    message(FATAL_ERROR "The CUDA Toolkit, 12.0 or later, is not found. Put nvcc on PATH, or set CUDAToolkit_ROOT")
  endif()
  return()
endif()
find_package(CUDAToolkit QUIET)

llm_program(gpu-check
  SOURCES check_attention.c check_entries.c check_experts.c check_forward.c check_heads.c check_matmul.c
          check_recurrent.c check_rows.c check_sampling.c check_streams.c check_weights.c
          speed.c speed_kernels.c speed_mixers.c speed_products.c speed_steps.c
          agenda.c children.c compare.c facts.c main.c mixer_ops.c ranks.c results.c rig.c script.c
          step_shape.c stopwatch.c subject.c synthetic.c timing.c
  LINK llm_cpu llm_cuda_loader llm_engine CUDA::cudart CUDA::cublas)
add_dependencies(gpu-check llm_cuda llm_cuda_probe)
target_link_options(gpu-check PRIVATE LINKER:--enable-new-dtags,--as-needed)
# It finds the plug-in as llm-worker does.
set_target_properties(gpu-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                                           INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS gpu-check DESTINATION libexec)

# It finds its scripts from its own folder too.
set(script_folder share/llm-cluster/gpu-check)
foreach(script part.py serve_part.py torch_part.py torch_peer.py ../../bench/random_model.py)
  get_filename_component(name ${script} NAME)
  configure_file(${script} ${PROJECT_BINARY_DIR}/${script_folder}/${name} COPYONLY)
  install(FILES ${script} DESTINATION ${script_folder})
endforeach()

# Not part of the check: tests/system/counted.py runs it under gpusim.
if(BUILD_TESTING AND TARGET llm_families)
  llm_program(gpu-steps SOURCES rig.c steps.c synthetic.c
    LINK llm_cpu llm_cuda_loader llm_engine llm_families CUDA::cudart)
  add_dependencies(gpu-steps llm_cuda llm_cuda_probe)
  target_link_options(gpu-steps PRIVATE LINKER:--enable-new-dtags,--as-needed)
  set_target_properties(gpu-steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
