find_package(ZLIB REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
llm_library(llm_checkpoint
  SOURCES checkpoint.c
          checksums.c
          config.c
          containers/file.c
          containers/pickle.c
          containers/safetensors.c
          containers/safetensors_header.c
          containers/torch.c
          containers/torch_values.c
          containers/zip.c
          digest.c
          encodings/awq.c
          encodings/bitsandbytes.c
          encodings/compressed_tensors.c
          encodings/floats.c
          encodings/gptq.c
          encodings/method.c
          encodings/module.c
          encodings/quantized.c
          encodings/rounding.c
          encodings/table.c
          index.c
          layouts/deepspeed.c
          layouts/folder.c
          layouts/huggingface.c
          layouts/huggingface_files.c
          layouts/megatron.c
          layouts/megatron_args.c
          layouts/megatron_deepspeed.c
          layouts/meta.c
          layouts/meta_params.c
          layouts/saved.c
          layouts/sharding.c
          layouts/slice.c
          piece.c
          saved/config_file.c
          saved/destination.c
          saved/format.c
          saved/save.c
          saved/shard_file.c
          stack.c
          stamp.c
          store.c
          surplus.c
  LINK llm_families PkgConfig::XXHASH ZLIB::ZLIB)
