if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${CMAKE_SYSTEM_PROCESSOR}.cc)
  message(FATAL_ERROR "The shim has not been ported to ${CMAKE_SYSTEM_PROCESSOR}; see shim/architecture.h")
endif()

add_library(gpurota_shim SHARED
  adoption.cc binding.cc blocks.cc call.cc contexts.cc devices.cc driver.cc entry_points.cc lane.cc loader.cc maps.cc
  memory.cc pacing.cc page.cc process.cc settings.cc slot.cc tally.cc threads.cc watcher.cc ${CMAKE_SYSTEM_PROCESSOR}.cc)
set_target_properties(gpurota_shim PROPERTIES OUTPUT_NAME gpurota CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON
                                              LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                                              LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Always optimised: that is what keeps the C++ library's code out, and a launch cheap. The assembly names
# functions that link-time optimisation would remove.
target_compile_options(gpurota_shim PRIVATE -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-lto)
target_link_options(gpurota_shim PRIVATE -nodefaultlibs LINKER:-z,defs,-z,now,-z,nodelete
                                         LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# glibc 2.34 moved these functions into libc under new symbol versions. Linking against empty stand-ins for
# their old homes leaves the references without a version, and those load on either side of the move.
function(stand_in library soversion)
  list(TRANSFORM ARGN REPLACE ".+" "void \\0(void) {}")
  list(JOIN ARGN "\n" functions)
  file(CONFIGURE OUTPUT ${library}.c CONTENT "${functions}\n")
  add_library(gpurota_old_${library} SHARED ${CMAKE_CURRENT_BINARY_DIR}/${library}.c)
  set_target_properties(gpurota_old_${library} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${soversion}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/link-only)
  target_link_libraries(gpurota_shim PRIVATE gpurota_old_${library})
endfunction()
stand_in(dl 2 dlclose dlerror dlopen dlvsym)
stand_in(pthread 0 pthread_create pthread_key_create pthread_mutex_trylock pthread_once pthread_setspecific
         pthread_sigmask sem_init sem_post sem_wait)
target_link_libraries(gpurota_shim PRIVATE c gcc)

if(GPUROTA_SANITIZE)
  target_compile_options(gpurota_shim PRIVATE -U_GLIBCXX_ASSERTIONS -fno-sanitize=vptr)
  # A sanitizer calls dlsym before it can be called itself, so all that dlsym runs is left out.
  set_source_files_properties(binding.cc entry_points.cc loader.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
  if(GPUROTA_SANITIZE STREQUAL "thread")
    target_link_libraries(gpurota_shim PRIVATE tsan)
  else()
    target_link_libraries(gpurota_shim PRIVATE asan ubsan)
  endif()
endif()

add_custom_command(
  TARGET gpurota_shim POST_BUILD
  BYPRODUCTS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libgpurota.so
  COMMAND ${CMAKE_COMMAND} -DBUILT=$<TARGET_FILE:gpurota_shim> -DDIRECTORY=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
          -DVERSION=${PROJECT_VERSION} -P ${CMAKE_CURRENT_SOURCE_DIR}/publish.cmake)
