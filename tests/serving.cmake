# The coordinator, the client library and the link are tested together, around a replica with no model.
add_executable(fake_replica unit/fake_replica.c)
target_link_libraries(fake_replica PRIVATE llm_link)
