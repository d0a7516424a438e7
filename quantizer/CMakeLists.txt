llm_library(llm_quantizer
  SOURCES awq_files.c calibration.c clipping.c layer.c packing.c product.c quantizer.c scaling.c state.c tensor_file.c
  LINK llm_checkpoint llm_cpu llm_engine)
