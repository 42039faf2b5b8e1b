add_library(slicing_test_host STATIC host.cc)
target_link_libraries(slicing_test_host PUBLIC gpurota_slicing)
add_dependencies(slicing_test_host gpurota_shim gpurota-simgpu)

gpurota_test_program(slicing_puppet SOURCES puppet.cc LIBRARIES gpurota_nvidia Threads::Threads)
gpurota_test(slicing_test SOURCES slicer_test.cc tenants.cc turns_test.cc LIBRARIES slicing_test_host
             NEEDS slicing_puppet)
