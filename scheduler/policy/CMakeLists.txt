add_library(gpurota_policy STATIC budgets.cc)
target_link_libraries(gpurota_policy PUBLIC gpurota_base)
