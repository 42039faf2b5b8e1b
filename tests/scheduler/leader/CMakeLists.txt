gpurota_test(
  leader_test
  SOURCES accounting_test.cc fake_agent.cc jobs_test.cc sharing_test.cc test_cluster.cc
  LIBRARIES gpurota_leader)
