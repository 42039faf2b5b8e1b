# The presets `asan` and `tsan`, which scripts/sanitize builds and tests. Included before any target is made.

set(GPUROTA_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")
if(GPUROTA_SANITIZE)
  add_compile_options(-fsanitize=${GPUROTA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -Wno-tsan)
  add_link_options(-fsanitize=${GPUROTA_SANITIZE})
  # The checks bring millions of pointers, which a position-independent program would relocate at each start.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")
endif()

# gpurota_never_sanitize(TARGET)
function(gpurota_never_sanitize target)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endfunction()

# gpurota_optimise(TARGET LEVEL), unless it is sanitised: that would take several times as long to compile.
function(gpurota_optimise target level)
  if(NOT GPUROTA_SANITIZE)
    target_compile_options(${target} PRIVATE ${level})
  endif()
endfunction()

# gpurota_precompile(TARGET...)
# Unoptimised code spends half its time to compile on these headers. The ordinary build does without, since
# neither ccache nor clang-tidy can use GCC's precompiled ones.
function(gpurota_precompile)
  if(NOT GPUROTA_SANITIZE)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <functional> <map> <set> <fmt/format.h>
                              <proto/cluster.pb.h>)
    if(target MATCHES "_test$")
      target_precompile_headers(${target} PRIVATE <gtest/gtest.h>)
    endif()
  endforeach()
endfunction()
