gpurota_test(watch_test
  SOURCES watch_test.cc ${PROJECT_SOURCE_DIR}/tests/simgpu/host.cc
  LIBRARIES gpurota_agent
  NEEDS gpurota-simgpu)
target_compile_definitions(watch_test PRIVATE GPUROTA_BUILD_DIR="${PROJECT_BINARY_DIR}")
