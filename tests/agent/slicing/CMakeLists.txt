if(NOT TARGET gpurota_slicing)
  add_subdirectory(${PROJECT_SOURCE_DIR}/agent/slicing ${PROJECT_BINARY_DIR}/agent/slicing)
endif()
