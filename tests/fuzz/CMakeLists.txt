# libFuzzer programs, which only scripts/fuzz builds. They link the ordinary libraries, so each costs no more
# than the files that it covers.
find_program(FUZZ_CLANG NAMES clang++-16 clang++-17 clang++)
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
add_custom_target(fuzzers)

# gpurota_fuzzer(NAME SOURCES ... COVERS ... LIBRARIES ... OPTIONS ...)
# build/fuzz/NAME. The project's files that it COVERS are compiled again, with coverage and the sanitizers.
function(gpurota_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;COVERS;LIBRARIES;OPTIONS")
  list(TRANSFORM arg_COVERS PREPEND ${PROJECT_SOURCE_DIR}/)
  set(program ${name}_fuzzer)
  set(covered ${name}_covered)
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  set(launcher ${CMAKE_CURRENT_SOURCE_DIR}/with_clang ${FUZZ_CLANG})

  add_library(${covered} OBJECT EXCLUDE_FROM_ALL ${arg_COVERS})
  target_link_libraries(${covered} PUBLIC ${arg_LIBRARIES})
  target_compile_options(${covered} PUBLIC ${sanitizers} ${arg_OPTIONS} -w)
  # Or clang-tidy would read each of them twice.
  set_target_properties(${covered} PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}" EXPORT_COMPILE_COMMANDS OFF)

  add_executable(${program} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${program} PRIVATE ${covered})
  target_link_options(${program} PRIVATE ${sanitizers})
  set_target_properties(
    ${program} PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}" CXX_LINKER_LAUNCHER "${launcher}" OUTPUT_NAME ${name}
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
  add_dependencies(fuzzers ${program})
endfunction()

gpurota_fuzzer(
  image
  SOURCES image_fuzzer.cc
  COVERS ckpt/image/format.cc ckpt/image/reader.cc ckpt/image/page_loader.cc ckpt/image/criu_memory.cc
  LIBRARIES gpurota_image
  OPTIONS -O1)

# Unoptimised, since it takes far longer to build than CI lets it run.
gpurota_fuzzer(
  parsers
  SOURCES parsers_fuzzer.cc checkpoint_targets.cc file_targets.cc host_targets.cc network_targets.cc state_targets.cc
          word_targets.cc
  COVERS agent/clients/adoption_request.cc agent/gate.cc agent/health/settings.cc agent/job_directory.cc
         agent/lease.cc agent/terminal/page.cc
         base/nvidia/cuda_driver.cc base/printable.cc base/process.cc base/settings/file.cc base/toml_text.cc
         base/units.cc
         ckpt/cpu.cc ckpt/criu_run.cc ckpt/files/file_identity.cc ckpt/image_audit.cc ckpt/procfs.cc
         ckpt/sockets/inet_sockets.cc ckpt/sockets/unix_table.cc ckpt/tiers/shared_tier.cc
         cli/date_time.cc cli/hosts/targets.cc cli/job/checks.cc cli/job/file.cc cli/job/names.cc cli/job/spec.cc
         cli/local/settings.cc cli/parser.cc cli/selftest/slice_figures.cc cli/selftest/workload.cc
         cli/terminal/keys.cc cli/terminal/screen.cc
         proto/arrays.cc proto/framing.cc proto/net/address.cc proto/net/http_guard.cc proto/net/http_port.cc
         proto/net/http_wire.cc proto/net/token.cc
         scheduler/budgets/parse.cc scheduler/leader/web/parameters.cc scheduler/replay/assumptions.cc
         scheduler/replay/csv.cc scheduler/replay/outages.cc scheduler/replay/scenario.cc scheduler/replay/trace.cc
         shim/maps.cc
  LIBRARIES gpurota_cli gpurota_job gpurota_net gpurota_settings gpurota_replay gpurota_budgets
            CLI11::CLI11 tomlplusplus::tomlplusplus
  OPTIONS -O0 -D_GLIBCXX_ASSERTIONS)
# host_targets.cc puts its input in the place of /proc.
target_link_options(parsers_fuzzer PRIVATE LINKER:--wrap=open)
