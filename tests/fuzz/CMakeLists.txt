add_custom_target(fuzzers)

# The unit tests use this too, but a build of the fuzzers reads only this folder.
add_library(test_speaker STATIC ../unit/speaker.c)
target_link_libraries(test_speaker PUBLIC llm_calls)
target_compile_definitions(test_speaker PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

add_library(fuzz_no_chance OBJECT no_chance.c)
llm_strict(fuzz_no_chance)

# llm_fuzz_target(NAME LINK target... SEEDS pattern... [RUNS count] [MAX_LENGTH bytes])
#
# Builds fuzz_NAME.c, which defines LLVMFuzzerTestOneInput. The patterns are globs from the repository's root.
# With LLM_FUZZ it registers the test fuzz.NAME: RUNS mutations of the seeds, the same ones each time. That
# takes -use_cmp=0, because the compared values that libFuzzer would copy into inputs include addresses. Any
# other build only compiles it, for the warnings and the linters.
function(llm_fuzz_target name)
  cmake_parse_arguments(ARG "" "RUNS;MAX_LENGTH" "LINK;SEEDS" RUNS 10000 MAX_LENGTH 32768 ${ARGN})
  if(NOT LLM_FUZZ)
    add_library(fuzz_${name} OBJECT fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${ARG_LINK})
    llm_strict(fuzz_${name})
    return()
  endif()
  llm_program(fuzz_${name} SOURCES fuzz_${name}.c LINK fuzz_no_chance ${ARG_LINK} -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
  set(seeds "")
  foreach(pattern ${ARG_SEEDS})
    file(GLOB found LIST_DIRECTORIES false CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
    if(NOT found)
      message(FATAL_ERROR "No seed of fuzz_${name} matches ${pattern}")
    endif()
    list(APPEND seeds ${found})
  endforeach()
  list(JOIN seeds , seeds)
  file(WRITE ${PROJECT_BINARY_DIR}/${name}.seeds "${seeds}")
  add_test(NAME fuzz.${name} WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
    COMMAND fuzz_${name} -seed_inputs=@${name}.seeds -seed=1 -runs=${ARG_RUNS} -max_len=${ARG_MAX_LENGTH}
            -use_cmp=0 -timeout=60 -malloc_limit_mb=512 -artifact_prefix=${name}-)
endfunction()

llm_fuzz_target(json LINK llm_json SEEDS tests/fixtures/models/*/config.json MAX_LENGTH 2048)
llm_fuzz_target(config LINK llm_engine llm_families SEEDS tests/fixtures/models/*/config.json MAX_LENGTH 2048)
llm_fuzz_target(safetensors LINK llm_checkpoint SEEDS tests/fixtures/torch/*.safetensors)
llm_fuzz_target(torch LINK llm_checkpoint SEEDS tests/fixtures/torch/*.pt)
llm_fuzz_target(checkpoint LINK llm_checkpoint RUNS 3000 MAX_LENGTH 65536
                SEEDS tests/fixtures/torch/megatron-legacy/release/*/*.pt tests/fixtures/torch/*/*.json
                      tests/fixtures/deepspeed-bloom/*/*inference_config.json
                      tests/fixtures/minifloats/modelopt_fp4*/config.json tests/fixtures/minifloats/modelopt_fp4*/*.safetensors
                      tests/fixtures/minifloats/ct_fp8*/config.json tests/fixtures/minifloats/*_mixtral/config.json
                      tests/fixtures/minifloats/*_gpt_oss/config.json)
target_compile_definitions(fuzz_checkpoint PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
llm_fuzz_target(catalogue LINK llm_checkpoint SEEDS tests/fixtures/catalogue.bin MAX_LENGTH 1024)
llm_fuzz_target(gguf LINK llm_checkpoint RUNS 3000 MAX_LENGTH 65536 SEEDS tests/fixtures/gguf/*/model.gguf)
llm_fuzz_target(adapter LINK llm_checkpoint RUNS 600
                SEEDS tests/fixtures/adapters/*/adapter_config.json tests/fixtures/adapters/experts/*.safetensors)
target_compile_definitions(fuzz_adapter PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
llm_fuzz_target(http LINK llm_coordinator SEEDS tests/fixtures/requests/*.json MAX_LENGTH 2048)
target_compile_definitions(fuzz_http PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
llm_fuzz_target(tokenizer_model LINK llm_text RUNS 3000
                SEEDS tests/fixtures/tokenizers/*/*.model tests/fixtures/tokenizers/tiktoken/start.txt)
llm_fuzz_target(tokenizer_gguf LINK llm_text SEEDS tests/fixtures/tokenizers/gguf/*.gguf RUNS 2000)
llm_fuzz_target(saved LINK llm_checkpoint SEEDS tests/fixtures/shards-v*/*/shard* MAX_LENGTH 4096)
llm_fuzz_target(schema LINK llm_grammar SEEDS tests/fixtures/schemas/*.json MAX_LENGTH 4096 RUNS 1000)
llm_fuzz_target(messages LINK llm_coordinator SEEDS tests/fixtures/messages/*.txt RUNS 5000 MAX_LENGTH 1024)
target_sources(fuzz_messages PRIVATE ${PROJECT_SOURCE_DIR}/client/event.c ${PROJECT_SOURCE_DIR}/client/status.c)
llm_fuzz_target(template LINK llm_text SEEDS tests/fixtures/chat/*.jinja MAX_LENGTH 4096)
llm_fuzz_target(format LINK llm_text SEEDS tests/fixtures/chat/format-*.txt MAX_LENGTH 256)
llm_fuzz_target(tokenizer LINK llm_text SEEDS tests/fixtures/tokenizers/*/tokenizer.json RUNS 1500)
llm_fuzz_target(prompt LINK llm_text SEEDS tests/fixtures/chat/request*.json MAX_LENGTH 1024 RUNS 3000)
target_compile_definitions(fuzz_prompt PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
llm_fuzz_target(calls LINK test_speaker SEEDS tests/fixtures/calls/answers.txt MAX_LENGTH 1536 RUNS 200)
llm_fuzz_target(properties LINK llm_common SEEDS tests/fixtures/serving.properties MAX_LENGTH 1024 RUNS 2000)
llm_fuzz_target(grammar LINK llm_grammar SEEDS tests/fixtures/grammars/* MAX_LENGTH 512 RUNS 1500)
llm_fuzz_target(api_keys LINK llm_coordinator SEEDS tests/fixtures/api-keys.txt MAX_LENGTH 512 RUNS 1000)
llm_fuzz_target(batch LINK llm_proto llm_text SEEDS tests/fixtures/batches/*.txt MAX_LENGTH 4096 RUNS 2000)
if(LLM_FUZZ)
  set_tests_properties(fuzz.messages PROPERTIES COST 100) # it is the longest, so it starts first
  foreach(name batch/openai batch/requests batch/results batch/results_scan batch/stamp interrupt output progress
               prompt prompt_line prompt_options)
    target_sources(fuzz_batch PRIVATE ${PROJECT_SOURCE_DIR}/cli/${name}.c)
  endforeach()
endif()
