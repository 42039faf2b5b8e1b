add_library(simgpu_link STATIC files.cc link.cc nvml_hold.cc)
target_link_libraries(simgpu_link PUBLIC Threads::Threads)

# Stands in for one of the driver's libraries. It loads into any program, so it needs only glibc and shows
# only the driver's symbols. As in the real one, its own references never bind to a preloaded library.
function(simgpu_library target name)
  add_library(${target} SHARED ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${exports}
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simgpu)
  target_link_libraries(${target} PRIVATE simgpu_link)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:-Bsymbolic,--version-script=${exports},--no-undefined,--gc-sections,-z,nodelete)
endfunction()

gpurota_sources(cuda cuda/*.cc)
simgpu_library(simgpu_cuda cuda ${cuda})
gpurota_sources(nvml nvml/*.cc)
simgpu_library(simgpu_nvml nvidia-ml ${nvml})

find_package(nlohmann_json REQUIRED)
gpurota_sources(daemon daemon/*.cc)
add_executable(gpurota-simgpu ${daemon})
target_link_libraries(gpurota-simgpu PRIVATE simgpu_link gpurota_nvidia nlohmann_json::nlohmann_json)
add_dependencies(gpurota-simgpu simgpu_cuda simgpu_nvml)
