find_package(benchmark REQUIRED)

add_library(shim_null_driver SHARED null_driver.c)
set_target_properties(shim_null_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(shim_bench shim_bench.cc ${PROJECT_SOURCE_DIR}/agent/gate.cc)
target_link_libraries(shim_bench PRIVATE gpurota_base shim_null_driver benchmark::benchmark ${CMAKE_DL_LIBS})
target_compile_definitions(shim_bench PRIVATE GPUROTA_SHIM="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgpurota.so")
set_target_properties(shim_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_dependencies(shim_bench gpurota_shim)
