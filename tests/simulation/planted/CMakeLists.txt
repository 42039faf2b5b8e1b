# These copies take the place of the product's own objects, in this one program.
set(copies)
foreach(file agent/logic/finisher.cc agent/lease.cc agent/storage/local_images.cc scheduler/leader/planning/policy_terms.cc
             scheduler/leader/jobs/agent_reports.cc scheduler/leader/service.cc)
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${file})
  add_custom_command(
    OUTPUT ${copy}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILE=${file} -DOUTPUT=${copy} -P plant.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${PROJECT_SOURCE_DIR}/${file} plant.cmake
    COMMENT "Planting bugs in a copy of ${file}")
  list(APPEND copies ${copy})
endforeach()

gpurota_test(planted_test SOURCES planted_test.cc ${copies} LIBRARIES gpurota_simulation)
