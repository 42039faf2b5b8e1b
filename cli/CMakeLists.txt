find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cc)
add_library(
  gpurota_cli STATIC
  client.cc
  command.cc
  explanation_view.cc
  host_view.cc
  interrupts.cc
  job_spec.cc
  job_view.cc
  json.cc
  local/cluster.cc
  local/daemon.cc
  local/settings.cc
  log_reader.cc
  output.cc
  parser.cc
  selftest/gpus.cc
  selftest/loopback.cc
  selftest/report.cc
  selftest/rig.cc
  selftest/slice_figures.cc
  selftest/slices.cc
  selftest/trial.cc
  selftest/workload.cc
  ${commands})
target_link_libraries(
  gpurota_cli
  PUBLIC gpurota_proto
  PRIVATE gpurota_budgets gpurota_nvidia gpurota_replay CLI11::CLI11 nlohmann_json::nlohmann_json)
# The commands mostly wait, so optimising them would only slow the build.
target_compile_options(gpurota_cli PRIVATE -O0)

add_executable(gpurota main.cc)
target_link_libraries(gpurota PRIVATE gpurota_cli)
configure_file(selftest/train.py ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/selftest/train.py COPYONLY)
