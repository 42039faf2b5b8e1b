gpurota_test(agent_test SOURCES host_test.cc job_logic_test.cc LIBRARIES gpurota_agent)
add_subdirectory(watch)
add_subdirectory(slicing)
