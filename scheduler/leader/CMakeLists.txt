find_package(SQLite3 REQUIRED)

add_library(
  gpurota_leader STATIC
  admission.cc budget_requests.cc clock.cc explain.cc goals.cc job_requests.cc ledger.cc planning.cc reports.cc
  service.cc sqlite.cc stints.cc views.cc)
target_link_libraries(gpurota_leader PUBLIC gpurota_budgets gpurota_proto PRIVATE SQLite::SQLite3)

add_executable(gpurota-leader main.cc server.cc)
target_link_libraries(gpurota-leader PRIVATE gpurota_leader)
