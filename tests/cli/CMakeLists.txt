gpurota_test(cli_test SOURCES input_test.cc output_test.cc LIBRARIES gpurota_cli)
