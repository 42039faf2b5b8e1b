add_library(gpurota_slicing STATIC listener.cc memory_gauge.cc slicer.cc turns.cc)
target_link_libraries(gpurota_slicing PUBLIC gpurota_job Threads::Threads)
