pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET GLOBAL libzmq)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/proto/llm.pb-c.c ${generated}/proto/llm.pb-c.h
  COMMAND ${PROTOC_C} --proto_path=. --c_out=${generated} proto/llm.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS llm.proto
  VERBATIM)

llm_library(llm_proto
  SOURCES connection.c
          convert.c
          endpoint.c
          keys.c
          wire.c
          ${generated}/proto/llm.pb-c.c
  LINK llm_common PkgConfig::ZMQ PkgConfig::PROTOBUF_C)
target_include_directories(llm_proto SYSTEM PUBLIC ${generated})
