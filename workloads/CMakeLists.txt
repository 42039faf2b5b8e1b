set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS burn.ptx)
file(READ burn.ptx ptx)
file(CONFIGURE OUTPUT burn_ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

add_executable(gpurota-burn burn_gpu.cc burn_main.cc burn_options.cc)
target_include_directories(gpurota-burn PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gpurota-burn PRIVATE gpurota_nvidia)

add_executable(gpurota-spin spin_main.cc)
target_link_libraries(gpurota-spin PRIVATE gpurota_nvidia)
