llm_library(llm_cpu SOURCES cpu/backend.c cpu/choices.c cpu/experts.c cpu/fine.c cpu/matrix.c cpu/mixers.c
  cpu/operations.c cpu/selection.c cpu/route.c cpu/sample.c cpu/shortlist.c LINK llm_common)

# Compiles the kernels once more, for one instruction set. The backend picks among them at run time.
function(llm_cpu_isa name)
  add_library(llm_cpu_${name} OBJECT
    cpu/isa/attention.c cpu/isa/entries.c cpu/isa/entry_attention.c cpu/isa/isa.c cpu/isa/recurrent.c cpu/isa/streams.c
    cpu/isa/matmul_dequantize.c cpu/isa/matmul_fine.c cpu/isa/matmul_float.c
    cpu/isa/matmul_fp8.c cpu/isa/matmul_integer.c cpu/isa/matmul_widened.c cpu/isa/quantize.c cpu/isa/rows.c)
  llm_strict(llm_cpu_${name})
  target_compile_options(llm_cpu_${name} PRIVATE ${ARGN})
  target_sources(llm_cpu PRIVATE $<TARGET_OBJECTS:llm_cpu_${name}>)
endfunction()

if(LLM_SANITIZE)
  llm_cpu_isa(portable)
else()
  llm_cpu_isa(portable -O2)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  llm_cpu_isa(avx2 -DISA_AVX2 -mavx2 -mfma -mf16c)
  llm_cpu_isa(avx512 -DISA_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  llm_cpu_isa(neon -DISA_NEON -march=armv8.2-a+dotprod)
endif()

add_subdirectory(cuda)
