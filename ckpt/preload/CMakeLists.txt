# It is loaded into CRIU, which may bring a C library of its own, so it needs nothing else and is never sanitised.
add_library(gpurota_criu_preload MODULE lending.cc prefault.cc preload.cc)
set_target_properties(gpurota_criu_preload PROPERTIES OUTPUT_NAME gpurota-criu SKIP_BUILD_RPATH ON)
target_compile_options(gpurota_criu_preload PRIVATE -O2 -fno-exceptions -fno-rtti -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_options(gpurota_criu_preload PRIVATE -nodefaultlibs LINKER:-z,defs)
target_link_libraries(gpurota_criu_preload PRIVATE c gcc)
gpurota_never_sanitize(gpurota_criu_preload)
install(TARGETS gpurota_criu_preload LIBRARY DESTINATION lib/gpurota/lib)
