# Before 1.0, it returns errors as pointers that are not null.
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET libbpf>=1.0)

# What the agent and the supervisor share.
set(shared boot.cc gate.cc job_directory.cc lease.cc sandbox/cgroup.cc sandbox/process_tree.cc)
add_library(gpurota_job STATIC ${shared})
target_link_libraries(gpurota_job PUBLIC gpurota_ckpt)

add_subdirectory(slicing)
add_subdirectory(watch)

set(program config.cc main.cc)
gpurota_sources(sources *.cc clients/*.cc cluster/*.cc health/*.cc host/*.cc jobs/*.cc logic/*.cc sandbox/*.cc steps/*.cc
                storage/*.cc streams/*.cc terminal/*.cc
                EXCEPT ${shared} ${program} streams/log_server_main.cc)
add_library(gpurota_agent STATIC ${sources})
target_link_libraries(gpurota_agent PUBLIC gpurota_job gpurota_metrics gpurota_net gpurota_slicing gpurota_watch PRIVATE PkgConfig::libbpf)

add_executable(gpurota-agent ${program})
target_link_libraries(gpurota-agent PRIVATE gpurota_agent gpurota_settings)
# It runs once, and optimising the table of settings is slow.
target_compile_options(gpurota-agent PRIVATE -O0)

set(init supervisor/init_main.cc supervisor/init_terminal.cc)
gpurota_sources(sources supervisor/*.cc EXCEPT ${init})
add_executable(gpurota-supervisor ${sources})
target_link_libraries(gpurota-supervisor PRIVATE gpurota_job)

add_executable(gpurota-init ${init})
target_link_options(gpurota-init PRIVATE -static-pie)
gpurota_never_sanitize(gpurota-init)

add_executable(gpurota-log-server streams/log_server_main.cc)
target_link_libraries(gpurota-log-server PRIVATE gpurota_ckpt)

add_dependencies(gpurota-agent gpurota-log-server gpurota-supervisor gpurota-init gpurota-driver-helper)
