add_library(llmclient SHARED client.c event.c request.c session.c status.c wishes.c)
target_link_libraries(llmclient PRIVATE llm_proto)
target_include_directories(llmclient INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_options(llmclient PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(llmclient PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  PUBLIC_HEADER llmclient.h
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
llm_strict(llmclient)
install(TARGETS llmclient EXPORT llmclient INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

llm_program(llm-example SOURCES example.c LINK llmclient)
