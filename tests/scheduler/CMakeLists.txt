# Traces and an audit that are kept beside the repository. The tests that need them skip where they are not.
set(GPUROTA_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH "Where scenarios/ and tools/audit-replay are")

foreach(folder IN ITEMS policy budgets replay leader)
  add_subdirectory(${folder})
endforeach()
