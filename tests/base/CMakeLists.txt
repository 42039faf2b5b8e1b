gpurota_test(base_test SOURCES system_test.cc units_test.cc)
