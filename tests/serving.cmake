# The coordinator, the client library and the link are tested together, around a replica with no model.
add_executable(fake_replica unit/fake_replica.c)
target_link_libraries(fake_replica PRIVATE llm_link)

add_library(test_cluster STATIC unit/cluster.c)
target_link_libraries(test_cluster PUBLIC llmclient llm_proto PkgConfig::CMOCKA)
target_compile_definitions(test_cluster PUBLIC
  COORDINATOR="$<TARGET_FILE:llm-coordinator>"
  EXAMPLE="$<TARGET_FILE:llm-example>"
  FAKE_REPLICA="$<TARGET_FILE:fake_replica>"
  TINY_MODEL="${PROJECT_SOURCE_DIR}/models/tiny")
add_dependencies(test_cluster llm-coordinator llm-example fake_replica)

llm_unit_test(endpoint llm_proto)
llm_unit_test(client test_cluster)
llm_unit_test(coordinator test_cluster)
llm_unit_test(failover test_cluster)
llm_unit_test(faults test_cluster)
llm_unit_test(models test_cluster llm_coordinator)
llm_unit_test(protocol test_cluster)
llm_unit_test(shares llm_coordinator)
