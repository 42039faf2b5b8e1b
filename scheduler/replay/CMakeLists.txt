find_package(tomlplusplus REQUIRED)

add_library(gpurota_replay STATIC csv.cc replay.cc scenario.cc score.cc trace.cc)
target_link_libraries(gpurota_replay PUBLIC gpurota_policy PRIVATE gpurota_budgets tomlplusplus::tomlplusplus)
