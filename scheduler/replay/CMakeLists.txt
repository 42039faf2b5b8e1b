find_package(tomlplusplus REQUIRED)
find_package(nlohmann_json REQUIRED)

gpurota_sources(sources *.cc)
add_library(gpurota_replay STATIC ${sources})
target_link_libraries(gpurota_replay PUBLIC gpurota_activity PRIVATE gpurota_budgets tomlplusplus::tomlplusplus
                                                                     nlohmann_json::nlohmann_json)
