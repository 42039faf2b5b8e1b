gpurota_sources(sources *.cc round/*.cc search/*.cc state/*.cc)
add_library(gpurota_policy STATIC ${sources})
target_link_libraries(gpurota_policy PUBLIC gpurota_base)
