gpurota_sources(sources *.cc)
add_library(gpurota_nvidia STATIC ${sources})
target_link_libraries(gpurota_nvidia PUBLIC gpurota_base ${CMAKE_DL_LIBS})
