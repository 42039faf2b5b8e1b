find_package(SQLite3 REQUIRED)
# Only for its header: the library is loaded by a leader that needs it.
pkg_check_modules(libpq REQUIRED libpq>=14)

set(program connections/server.cc leadership.cc main.cc)
gpurota_sources(sources *.cc admission/*.cc connections/*.cc database/*.cc hosts/*.cc jobs/*.cc ledger/*.cc
                planning/*.cc records/*.cc requests/*.cc views/*.cc EXCEPT ${program})
add_library(gpurota_leader STATIC ${sources})
target_link_libraries(gpurota_leader PUBLIC gpurota_budgets gpurota_json gpurota_metrics gpurota_net gpurota_proto gpurota_settings
                      PRIVATE gpurota_activity SQLite::SQLite3)
set_source_files_properties(database/postgres.cc PROPERTIES INCLUDE_DIRECTORIES "${libpq_INCLUDE_DIRS}")

add_subdirectory(web)

add_executable(gpurota-leader ${program})
target_link_libraries(gpurota-leader PRIVATE gpurota_leader gpurota_web)
