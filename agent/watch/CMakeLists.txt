find_program(GPUROTA_BPF_CLANG NAMES clang-16 clang-17 clang-18 clang-19 clang REQUIRED)

# libbpf reads the map's definition from the object's own debug information. The kernel needs to have none.
set(source ${CMAKE_CURRENT_SOURCE_DIR}/cuda_starts.bpf.c)
set(object ${CMAKE_CURRENT_BINARY_DIR}/cuda_starts.bpf.o)
set(header ${PROJECT_BINARY_DIR}/generated/agent/watch/cuda_starts_object.h)
set(includes ${libbpf_INCLUDE_DIRS} /usr/include/${CMAKE_LIBRARY_ARCHITECTURE})
list(TRANSFORM includes PREPEND -idirafter)
add_custom_command(
  OUTPUT ${header}
  BYPRODUCTS ${object}
  COMMAND ${GPUROTA_BPF_CLANG} -target bpf -O2 -g -Wall -fdebug-compilation-dir=. ${includes}
          -c cuda_starts.bpf.c -o ${object}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${object} -DOUTPUT=${header} -DNAME=kCudaStartsObject -P embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${source} embed.cmake
  COMMENT "Compiling cuda_starts.bpf.c")

add_library(gpurota_watch STATIC cuda_starts.cc outsider.cc use_book.cc watcher.cc ${header})
target_link_libraries(gpurota_watch PUBLIC gpurota_ckpt PRIVATE PkgConfig::libbpf)
