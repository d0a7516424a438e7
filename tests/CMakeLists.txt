pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
find_program(PYTEST NAMES pytest-3 pytest)
if(NOT CMOCKA_FOUND OR NOT PYTEST)
  message(STATUS "Tests are not built: they need cmocka and pytest, which tests/run.sh installs")
  return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# llm_unit_test(NAME target...) builds and registers unit/test_NAME.c.
function(llm_unit_test name)
  add_executable(test_${name} unit/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
  target_compile_definitions(test_${name} PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  add_test(NAME unit.${name} COMMAND test_${name})
  set_tests_properties(unit.${name} PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(arm)
add_subdirectory(chat)
add_subdirectory(fuzz)
add_subdirectory(gpusim)
add_subdirectory(gpu_check)
include(serving.cmake)
llm_unit_test(aliases llm_common)
llm_unit_test(attention llm_cpu)
llm_unit_test(chat llm_text)
llm_unit_test(json llm_json)
llm_unit_test(layers llm_cpu llm_engine)
llm_unit_test(layouts llm_checkpoint)
llm_unit_test(machine llm_common)
llm_unit_test(matmul llm_cpu)
llm_unit_test(minifloat llm_common)
llm_unit_test(mixers llm_cpu)
llm_unit_test(plan llm_engine)
llm_unit_test(sample llm_cpu)
llm_unit_test(scheduler llm_engine)
llm_unit_test(stamps llm_checkpoint)
llm_unit_test(text_stream llm_text)
llm_unit_test(tokenizer llm_text)
llm_unit_test(tokenizer_files llm_text)
llm_unit_test(tokenizer_gguf llm_text)
llm_unit_test(settings llm_common)

add_library(fake_nvml SHARED fakes/nvml.c)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fakes)

# Each system/test_NAME.py drives the built programs, which it finds through TEST_BUILD_DIR.
file(GLOB system_tests CONFIGURE_DEPENDS system/test_*.py)
foreach(file ${system_tests})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  add_test(NAME system.${name} COMMAND ${PYTEST} -q --status-if-all-skip=77 ${file})
  set_tests_properties(system.${name} PROPERTIES TIMEOUT 1800 SKIP_RETURN_CODE 77
    ENVIRONMENT "TEST_BUILD_DIR=${PROJECT_BINARY_DIR};TEST_SANITIZE=${LLM_SANITIZE};PYTHONDONTWRITEBYTECODE=1")
endforeach()

# The longest start first, so that none is left to run alone at the end.
set_tests_properties(system.real_models system.same_bits system.cuda system.real_sizes system.quantize system.shards
  PROPERTIES COST 1000)
