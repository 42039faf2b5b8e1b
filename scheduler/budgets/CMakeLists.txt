find_package(tomlplusplus REQUIRED)

gpurota_sources(sources *.cc)
add_library(gpurota_budgets STATIC ${sources})
target_link_libraries(gpurota_budgets PUBLIC gpurota_policy PRIVATE tomlplusplus::tomlplusplus)
