find_package(tomlplusplus REQUIRED)

add_library(gpurota_budgets STATIC access.cc changes.cc format.cc names.cc parse.cc)
target_link_libraries(gpurota_budgets PUBLIC gpurota_policy PRIVATE tomlplusplus::tomlplusplus)
