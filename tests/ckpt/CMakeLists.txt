gpurota_test(ckpt_test SOURCES ckpt_test.cc LIBRARIES gpurota_ckpt)
