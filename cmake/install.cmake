# `cmake --install`. Programs and libraries go to PREFIX/lib/gpurota, laid out as in the build directory, and
# PREFIX/bin has links to those that people type. Each program finds the rest from its own place.

set(tree lib/gpurota)

# The targets whose type matches `types`, in these directories and below.
function(gpurota_targets variable types)
  set(found)
  foreach(directory IN LISTS ARGN)
    get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      get_target_property(type ${target} TYPE)
      if(type MATCHES "${types}")
        list(APPEND found ${target})
      endif()
    endforeach()
    get_directory_property(below DIRECTORY ${directory} SUBDIRECTORIES)
    gpurota_targets(more "${types}" ${below})
    list(APPEND found ${more})
  endforeach()
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

gpurota_targets(programs EXECUTABLE ${parts})
gpurota_targets(libraries "SHARED|MODULE" ${parts})
add_custom_target(product)
add_dependencies(product ${programs} ${libraries})

install(TARGETS ${programs} DESTINATION ${tree}/bin)
install(PROGRAMS scripts/lib/demo.sh DESTINATION ${tree}/bin RENAME gpurota-demo)
install(PROGRAMS systemd/store-jobs DESTINATION ${tree}/libexec)
install(TARGETS simgpu_cuda simgpu_nvml LIBRARY DESTINATION ${tree}/lib/simgpu)
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/selftest DESTINATION ${tree}/lib)
# There, if scripts/build found the system's CRIU too old.
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/criu DESTINATION ${tree}/lib USE_SOURCE_PERMISSIONS OPTIONAL)

install(FILES systemd/gpurota.slice systemd/gpurota-jobs.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME gpurota.conf)
install(FILES systemd/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME gpurota.conf)
install(FILES systemd/agent.toml systemd/leader.toml DESTINATION share/gpurota)
install(FILES packaging/prometheus/alerts.yml DESTINATION share/gpurota)
install(DIRECTORY docs/ DESTINATION share/doc/gpurota)
install(FILES LICENSE DESTINATION share/doc/gpurota)
install(FILES /usr/share/doc/libjs-chart.js/copyright DESTINATION share/doc/gpurota RENAME chart.js.copyright OPTIONAL)
install(FILES /usr/share/doc/libprotobuf-dev/copyright DESTINATION share/doc/gpurota RENAME protobuf.copyright OPTIONAL)
install(FILES cli/help/gpurota.sh DESTINATION share/bash-completion/completions RENAME gpurota)
install(FILES cli/help/_gpurota DESTINATION share/zsh/site-functions)

install(CODE "set(SOURCE [[${PROJECT_SOURCE_DIR}]])
              set(VERSION ${PROJECT_VERSION})
              set(PROGRAM [[$<TARGET_FILE:gpurota>]])
              set(BUILT [[$<TARGET_FILE:gpurota_shim>]])")
install(SCRIPT cmake/finish_install.cmake)
