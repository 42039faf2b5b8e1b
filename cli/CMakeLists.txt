find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(ncursesw REQUIRED ncursesw)

gpurota_sources(sources *.cc */*.cc EXCEPT main.cc)
add_library(gpurota_cli STATIC ${sources})
target_link_libraries(
  gpurota_cli
  PUBLIC gpurota_json gpurota_proto
  PRIVATE gpurota_budgets gpurota_nvidia gpurota_replay CLI11::CLI11 tomlplusplus::tomlplusplus ${ncursesw_LINK_LIBRARIES})
set_source_files_properties(top/display.cc PROPERTIES INCLUDE_DIRECTORIES "${ncursesw_INCLUDE_DIRS}")
# The commands mostly wait, and the bundle has a limit on its size.
gpurota_optimise(gpurota_cli -Os)

add_executable(gpurota main.cc)
# Most of a command's time goes on starting, and a fifth of that on binding protobuf's shared library.
find_library(GPUROTA_PROTOBUF_ARCHIVE libprotobuf-lite.a)
if(GPUROTA_PROTOBUF_ARCHIVE)
  target_link_libraries(gpurota PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,${GPUROTA_PROTOBUF_ARCHIVE}>")
endif()
target_link_libraries(gpurota PRIVATE gpurota_cli)
configure_file(selftest/train.py ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/selftest/train.py COPYONLY)
