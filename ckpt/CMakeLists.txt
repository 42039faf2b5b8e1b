add_subdirectory(image)
add_subdirectory(tiers)
add_subdirectory(preload)
pkg_check_modules(libxxhash REQUIRED IMPORTED_TARGET libxxhash)

gpurota_sources(sources *.cc files/*.cc parking/*.cc sockets/*.cc EXCEPT parking/driver_helper_main.cc)
add_library(gpurota_ckpt STATIC ${sources})
target_link_libraries(gpurota_ckpt PUBLIC gpurota_image gpurota_tiers gpurota_proto gpurota_nvidia PRIVATE PkgConfig::libxxhash)
add_dependencies(gpurota_ckpt gpurota_criu_preload)

add_executable(gpurota-driver-helper parking/driver_helper_main.cc)
target_link_libraries(gpurota-driver-helper PRIVATE gpurota_proto gpurota_nvidia)
