pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET GLOBAL libzmq)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# llm_protobuf(FOLDER NAME) turns FOLDER/NAME.proto into FOLDER/NAME.pb-c.c and .h, under generated/.
function(llm_protobuf folder name)
  set(stem ${PROJECT_BINARY_DIR}/generated/${folder}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb-c.c ${stem}.pb-c.h
    COMMAND ${PROTOC_C} --proto_path=. --c_out=${PROJECT_BINARY_DIR}/generated ${folder}/${name}.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/${name}.proto
    VERBATIM)
endfunction()
llm_protobuf(proto llm)

llm_library(llm_proto
  SOURCES connection.c
          convert.c
          desk.c
          endpoint.c
          keys.c
          wire.c
          ${generated}/proto/llm.pb-c.c
  LINK llm_common PkgConfig::ZMQ PkgConfig::PROTOBUF_C)
target_include_directories(llm_proto SYSTEM PUBLIC ${generated})
