# The stand-ins come first on the link line, so their definitions replace the product's. Each must match a
# declaration, or it would replace nothing. docs/proof.md says which code is real.
gpurota_sources(sources *.cc stand_ins/*.cc world/*.cc EXCEPT main.cc simulation_test.cc)
add_library(gpurota_simulation OBJECT ${sources})
gpurota_optimise(gpurota_simulation -O1)
target_compile_options(gpurota_simulation PRIVATE -Wmissing-declarations)
target_link_options(gpurota_simulation INTERFACE LINKER:--allow-multiple-definition)

# What the daemons' own programs have, and no library.
add_library(gpurota_simulation_parts STATIC
            ${PROJECT_SOURCE_DIR}/agent/supervisor/requests.cc
            ${PROJECT_SOURCE_DIR}/scheduler/leader/leadership.cc
            ${PROJECT_SOURCE_DIR}/scheduler/leader/connections/server.cc)
target_link_libraries(gpurota_simulation_parts PUBLIC gpurota_agent gpurota_leader gpurota_web)
target_link_libraries(gpurota_simulation PUBLIC gpurota_simulation_parts)

gpurota_test_program(simulate_faults SOURCES main.cc LIBRARIES gpurota_simulation)
add_test(NAME Simulation.SeedsKeepEveryPromiseAndReachEveryMilestone COMMAND simulate_faults 1 500)
gpurota_test(simulation_test SOURCES simulation_test.cc LIBRARIES gpurota_simulation)
add_subdirectory(planted)
