find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET libbpf)

# What the agent and the supervisor share.
add_library(gpurota_job STATIC gate.cc job_directory.cc sandbox/cgroup.cc sandbox/process_tree.cc)
target_link_libraries(gpurota_job PUBLIC gpurota_ckpt)

add_subdirectory(slicing)
add_subdirectory(watch)

add_library(gpurota_agent STATIC
  adoption_request.cc adoptions.cc agent.cc client_server.cc diagnosis.cc forwarder.cc grant.cc host.cc
  job_environment.cc job_finish.cc job_plan.cc job_record.cc job_site.cc job_steps.cc job_store.cc jobs.cc
  leader_link.cc move_history.cc sandbox/device_filter.cc seating.cc supervisor_client.cc)
target_link_libraries(gpurota_agent PUBLIC gpurota_job gpurota_slicing gpurota_watch PRIVATE PkgConfig::libbpf)

add_executable(gpurota-agent config.cc config_file.cc main.cc)
target_link_libraries(gpurota-agent PRIVATE gpurota_agent CLI11::CLI11 tomlplusplus::tomlplusplus)
# It runs once, and optimising CLI11 is slow.
target_compile_options(gpurota-agent PRIVATE -O0)

add_executable(gpurota-supervisor supervisor/launch.cc supervisor/supervisor_main.cc)
target_link_libraries(gpurota-supervisor PRIVATE gpurota_job)

add_executable(gpurota-init supervisor/init_main.cc)
target_link_options(gpurota-init PRIVATE -static-pie)

add_dependencies(gpurota-agent gpurota-supervisor gpurota-init gpurota-driver-helper)
