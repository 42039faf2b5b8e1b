// Who else is on a GPU: tenants, adopted processes and outsiders.
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;

proto::JobSpec tenant_of(double seconds, double window, std::optional<uint32_t> weight, uint64_t gib = 10) {
  proto::JobSpec spec = job_of(seconds, window);
  spec.set_share_gpu(true);
  spec.set_gpu_memory_bytes(gibibytes(gib).count);
  if (weight) spec.set_weight(*weight);
  return spec;
}

proto::JobSpec adopted(double seconds, double window, const std::vector<std::string>& gpus = {}) {
  proto::JobSpec spec = job_of(seconds, window);
  spec.set_host("host0");
  spec.mutable_adoption()->set_pid(4242);
  for (const std::string& gpu : gpus) spec.mutable_adoption()->add_gpus(gpu);
  if (!gpus.empty()) spec.set_gpus(gpus.size());
  return spec;
}

std::string refusal_for(TestCluster& cluster, const proto::JobSpec& spec) {
  return refusal_of(cluster.ask(submit_request(spec)));
}

proto::HostView first_host(TestCluster& cluster) {
  proto::Request request;
  request.mutable_list_hosts();
  return cluster.ask(request).hosts().hosts(0);
}

void add_outsider(FakeAgent& agent, int gpu) {
  proto::Outsider& outsider = *agent.host_status.add_outsiders();
  outsider.set_gpu(agent.info.gpus(gpu).uuid());
  outsider.set_pid(777);
  outsider.set_user("u9");
  outsider.set_command("python");
  agent.report_status();
}

TEST(Sharing, DefaultsAreFilledInBeforeTheAgentSeesTheJob) {
  TestCluster cluster(1, 3);
  const auto given = [&](const proto::JobSpec& spec) {
    const uint64_t job = cluster.submit(spec);
    const proto::JobSpec& sent = cluster.agents[0].records.at(job).order.spec();
    return std::tuple(sent.share_gpu(), sent.weight(), sent.min_runtime_s());
  };
  EXPECT_EQ(given(tenant_of(9, 0, std::nullopt)), std::tuple(true, 50U, 0.0));
  proto::JobSpec spec = job_of(9);
  spec.set_gpu_memory_bytes(gibibytes(80).count);
  EXPECT_EQ(given(spec), std::tuple(false, 0U, 0.0));
  spec.set_job_class(proto::CLASS_SERVE);
  EXPECT_EQ(given(spec), std::tuple(true, 50U, 900.0));
}

TEST(Sharing, WhatCannotBeMeantOrMetIsRefused) {
  TestCluster cluster;
  EXPECT_TRUE(contains(refusal_for(cluster, tenant_of(9, 0, 0)), "from 1 to 100"));
  EXPECT_TRUE(contains(refusal_for(cluster, tenant_of(9, 0, 101)), "from 1 to 100"));
  EXPECT_TRUE(contains(refusal_for(cluster, tenant_of(9, 0, 50, 0)), "--share-gpu needs --gpu-memory"));
  EXPECT_TRUE(contains(refusal_for(cluster, tenant_of(9, 0, 50, 81)), "at most 80 GiB"));
  proto::JobSpec spec = job_of(9);
  spec.set_weight(50);
  EXPECT_TRUE(contains(refusal_for(cluster, spec), "add --share-gpu"));
  spec.set_job_class(proto::CLASS_SERVE);
  EXPECT_TRUE(contains(refusal_for(cluster, spec), "--class serve needs --gpu-memory"));
  spec = adopted(9, 0);
  spec.set_weight(50);
  EXPECT_TRUE(contains(refusal_for(cluster, spec), "add GPUROTA_GPU_MEMORY"));
}

TEST(Sharing, TenantsPayByWeightInEveryFigureAndThroughARestart) {
  TestCluster cluster;
  proto::Request dry_run;
  *dry_run.mutable_preview()->mutable_spec() = tenant_of(100, 60, 25);
  EXPECT_NEAR(cluster.ask(dry_run).explanation().window_cost(), 15, 1e-6);
  const uint64_t light = cluster.submit(tenant_of(100, 60, 25));
  const uint64_t heavy = cluster.submit(tenant_of(40, 60, 70), 2);
  cluster.run_for(20);
  cluster.restart();
  EXPECT_EQ(cluster.share("default").allocated_gpus(), 0.95);
  EXPECT_NEAR(cluster.share("default").used(), 19, 0.01);
  const proto::HostView host = first_host(cluster);
  ASSERT_EQ(host.tenants_size(), 2);
  EXPECT_EQ(std::tuple(host.tenants(1).job(), host.tenants(1).user(), host.tenants(1).weight()),
            std::tuple(heavy, "u2", 70U));
  cluster.run_for(100);
  cluster.restart();
  EXPECT_NEAR(cluster.history().at(light).charged_gpu_seconds(), 25, 0.01);
  EXPECT_NEAR(cluster.history().at(heavy).charged_gpu_seconds(), 28, 0.01);
  EXPECT_NEAR(cluster.history().at(heavy).gpu_seconds(), 28, 0.01);
  EXPECT_NEAR(cluster.share("default").used(), 53, 0.01);
  EXPECT_EQ(cluster.agents[0].starts_tried, 2);
}

TEST(Sharing, WhyNamesTheTenantsInTheWay) {
  TestCluster cluster;
  cluster.submit(tenant_of(100, 60, 25, 50));
  const proto::Explanation why = cluster.why(cluster.submit(tenant_of(100, 60, 25, 50)));
  EXPECT_TRUE(contains(why.reason(), "leaves 75% and 30 GiB"));
  ASSERT_EQ(why.blockers_size(), 1);
  EXPECT_EQ(why.blockers(0).weight(), 25);
}

TEST(Sharing, WhyNamesThoseThatATenantWaitsForBetweenSlices) {
  TestCluster cluster;
  const uint64_t first = cluster.submit(tenant_of(100, 60, 25, 10));
  cluster.run_for(1);
  EXPECT_EQ(cluster.why(first).stage(), "running");
  cluster.submit(tenant_of(100, 60, 70, 10));
  cluster.run_for(1);
  EXPECT_EQ(cluster.why(first).stage(), "slice");
  EXPECT_TRUE(contains(cluster.why(first).reason(),
                       "sure of 25% of the time, and otherwise waits for a slice beside job 2 (70%)"));
}

TEST(Sharing, AJobsGpuTimeIsSummedOverItsStints) {
  TestCluster cluster;
  FakeAgent& agent = cluster.agents[0];
  agent.first_kernel_after = 4;
  const uint64_t job = cluster.submit(job_of(23));
  cluster.run_for(3);
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  EXPECT_FALSE(cluster.show(job).gpu_time().has_busy_s());
  EXPECT_FALSE(cluster.show(job).gpu_time().has_first_kernel_s());
  cluster.ask(resume_request(job));
  cluster.run_for(10);
  agent.report_all(cluster.now);
  EXPECT_NEAR(cluster.show(job).gpu_time().busy_s(), 6, 0.01);
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.restart();
  cluster.ask(resume_request(job));
  cluster.run_for(20);
  const proto::GpuTime time = cluster.history().at(job).job().gpu_time();
  EXPECT_NEAR(time.held_s(), 23, 0.01);
  EXPECT_NEAR(time.sliced_s(), 23, 0.01);
  EXPECT_NEAR(time.busy_s(), 12, 0.01);
  EXPECT_NEAR(time.first_kernel_s(), 7, 0.01);
}

TEST(Sharing, AnEvictedJobHasFailedAndIsCharged) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.run_for(20);
  cluster.agents[0].records.at(job).report.set_exit_code(137);
  cluster.agents[0].fault(job, cluster.now, proto::STATE_FAILED);
  const proto::EndedJob ended = cluster.history().at(job);
  EXPECT_EQ(ended.job().state(), proto::STATE_FAILED);
  EXPECT_EQ(ended.job().exit_code(), 137);
  EXPECT_NEAR(ended.charged_gpu_seconds(), 20, 0.01);
}

TEST(Adoption, ItWaitsForTheGpusThatItNamesAlsoThroughARestart) {
  TestCluster cluster(2, 3);
  const uint64_t first = cluster.submit(adopted(30, 60, {"GPU-host0-2"}));
  const uint64_t second = cluster.submit(adopted(5, 60, {"GPU-host0-2", "GPU-host0-1"}));
  EXPECT_EQ(cluster.show(first).stints(0).gpus(0), "GPU-host0-2");
  EXPECT_EQ(cluster.state_of(second), "pending");
  cluster.restart();
  EXPECT_EQ(cluster.state_of(second), "pending");
  cluster.run_for(40);
  const proto::Stint stint = cluster.show(second).stints(0);
  EXPECT_EQ(std::vector(stint.gpus().begin(), stint.gpus().end()),
            (std::vector<std::string>{"GPU-host0-1", "GPU-host0-2"}));
}

TEST(Adoption, GpusThatItsHostLacksAreRefused) {
  TestCluster cluster(2, 2);
  EXPECT_TRUE(contains(refusal_for(cluster, adopted(5, 0, {"GPU-host1-0"})), "GPUs of host0"));
  EXPECT_TRUE(contains(refusal_for(cluster, adopted(5, 0, {"GPU-host0-0", "GPU-host0-0"})), "2 different"));
}

TEST(Adoption, ItHasNoLogAndCompletesWithNoExitCode) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(adopted(5, 60));
  cluster.run_for(10);
  const proto::EndedJob ended = cluster.history().at(job);
  EXPECT_EQ(ended.job().state(), proto::STATE_COMPLETED);
  EXPECT_FALSE(ended.job().has_exit_code());
  EXPECT_EQ(ended.job().spec().output(), "/dev/null");
  EXPECT_NEAR(ended.charged_gpu_seconds(), 5, 0.01);
  EXPECT_FALSE(contains(cluster.why(job).reason(), "exit code"));
}

TEST(Adoption, ItIsNeverStartedAgain) {
  TestCluster cluster(1, 2);
  FakeAgent& agent = cluster.agents[0];
  const uint64_t faulted = cluster.submit(adopted(500, 60));
  const uint64_t lost = cluster.submit(adopted(500, 60));
  agent.fault(faulted, cluster.now);
  cluster.settle();
  agent.records.clear();
  cluster.connect(agent);
  cluster.run_for(100);
  EXPECT_EQ(cluster.state_of(faulted), "failed");
  EXPECT_EQ(cluster.state_of(lost), "failed");
  EXPECT_EQ(agent.starts_tried, 2);
}

TEST(Outsiders, TheirGpuTakesNoNewJobUntilTheyHaveGone) {
  TestCluster cluster(1, 2);
  FakeAgent& agent = cluster.agents[0];
  add_outsider(agent, 0);
  const uint64_t placed = cluster.submit(job_of(500, 400));
  const uint64_t waiting = cluster.submit(job_of(500, 400));
  EXPECT_EQ(cluster.show(placed).stints(0).gpus(0), "GPU-host0-1");
  cluster.restart();
  cluster.run_for(10);
  EXPECT_EQ(cluster.state_of(waiting), "pending");
  EXPECT_TRUE(contains(cluster.why(waiting).reason(), "GPU 0 of host0 is taken by pid 777 (python, of u9)"));
  EXPECT_EQ(first_host(cluster).status().outsiders(0).pid(), 777);
  agent.host_status.clear_outsiders();
  agent.report_status();
  cluster.settle();
  EXPECT_EQ(cluster.state_of(waiting), "running");
}

TEST(Outsiders, AJobThatWasThereFirstRunsOn) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(50, 10));
  add_outsider(cluster.agents[0], 0);
  cluster.run_for(20);
  cluster.restart();
  cluster.run_for(40);
  EXPECT_EQ(cluster.state_of(job), "completed");
  EXPECT_EQ(cluster.show(job).stints_size(), 1);
}

TEST(Observing, SuchAHostIsReadyAndTakesNoJobs) {
  TestCluster cluster(1, 2);
  cluster.agents[0].info.set_observing(true);
  cluster.connect(cluster.agents[0]);
  EXPECT_EQ(first_host(cluster).state(), proto::HOST_READY);
  EXPECT_TRUE(contains(refusal_for(cluster, job_of(5)), "every host only observes"));
  cluster.add_host(1);
  proto::JobSpec spec = job_of(50, 50);
  spec.set_host("host0");
  EXPECT_TRUE(contains(refusal_for(cluster, spec), "host0 only observes"));
  spec.clear_host();
  EXPECT_EQ(cluster.show(cluster.submit(spec)).host(), "host1");
  EXPECT_EQ(cluster.state_of(cluster.submit(spec)), "pending");
  EXPECT_EQ(cluster.agents[0].starts_tried, 0);
  EXPECT_EQ(cluster.share("default").entitled_gpus(), 1);
}

}  // namespace
}  // namespace gpurota::leader
