gpurota_test(proto_test SOURCES proto_test.cc LIBRARIES gpurota_proto)
