add_library(gpurota_ckpt STATIC
  as_user.cc criu.cc driver_helpers.cc gpu_mover.cc gpu_pairs.cc held_files.cc host_memory.cc image_audit.cc
  mounts.cc obstacles.cc park.cc procfs.cc safe_paths.cc unix_peers.cc)
target_link_libraries(gpurota_ckpt PUBLIC gpurota_proto gpurota_nvidia)

add_executable(gpurota-driver-helper driver_helper_main.cc)
target_link_libraries(gpurota-driver-helper PRIVATE gpurota_proto gpurota_nvidia)
