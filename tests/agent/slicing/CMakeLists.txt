if(NOT TARGET gpurota_slicing)
  add_subdirectory(${PROJECT_SOURCE_DIR}/agent/slicing ${PROJECT_BINARY_DIR}/agent/slicing)
endif()

add_library(slicing_test_host STATIC host.cc)
target_link_libraries(slicing_test_host PUBLIC gpurota_slicing)
add_dependencies(slicing_test_host gpurota_shim gpurota-simgpu)
