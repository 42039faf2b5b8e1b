// Labels, nearness, spares and the ramp.
#include <algorithm>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tests/scheduler/policy/world.h"
#include "tests/support/testing.h"

namespace gpurota::policy {
namespace {

using test::contains;
using Names = std::set<std::string>;

/// A host for each letter, which is its domain.
std::vector<HostSpec> hosts_in(const std::string& domains, int gpus = 2) {
  std::vector<HostSpec> hosts;
  for (const char domain : domains) {
    hosts.push_back(host("h" + std::to_string(hosts.size()), gpus));
    if (domain != '-') hosts.back().labels[kDomain] = std::string(1, domain);
  }
  return hosts;
}

JobSpec gang(const std::string& account, int gpus, double window_s, const std::string& same = "") {
  JobSpec spec = job(account, gpus, window_s);
  spec.same = same;
  return spec;
}

JobSpec on(const std::string& name, JobSpec spec) {
  spec.required_host = name;
  return spec;
}

Names hosts_of(World& world, JobId id) {
  Names names;
  for (const HostGpus& part : world[id].placement) names.insert(part.host);
  return names;
}

void fail_host(World& world, HostSpec spec) {
  spec.open = false;
  world.set_host(spec);
  for (auto& [id, one] : world.jobs) {
    if (!hosts_of(world, id).contains(spec.name)) continue;
    world.hold(id, kNever);
    world.hold(id, world.now);
    world.policy.set_replaces(id, true, world.now);
  }
}

TEST(Same, TakesTheSmallestDomainThatHoldsTheJobOrTheOneThatIsRequired) {
  World world(kEqual, hosts_in("--xyxyx"));
  const JobId any = world.submit(gang("a", 4, 100, kDomain));
  JobSpec required = gang("a", 1, 100, kDomain);
  required.same_value = "y";
  world.run(1);
  const JobId tied = world.submit(required);
  world.run(1);
  EXPECT_EQ(hosts_of(world, any), (Names{"h3", "h5"}));
  EXPECT_FALSE(world.runs(tied));
  world.policy.set_same_value(tied, "x", world.now);
  world.run(1);
  EXPECT_EQ(hosts_of(world, tied), Names{"h2"});
  EXPECT_TRUE(
      contains(world.policy.impossible(gang("a", 7, 0, kDomain)).value(), "the largest domain, x, has 6"));
  EXPECT_TRUE(
      contains(world.policy.impossible(gang("a", 1, 0, "rack")).value(), "no host has the label rack"));
  EXPECT_TRUE(contains(world.policy.impossible(on("h0", gang("a", 1, 0, kDomain))).value(), "h0 lacks"));
}

TEST(Same, PreemptsNobodyUntilOneDomainCanBeHadWhole) {
  World world(kEqual, hosts_in("xxyy"));
  world.submit(on("h0", job("a", 2, 100)));
  world.submit(on("h2", job("a", 2, 200)));
  for (const char* name : {"h1", "h3"}) world.submit(on(name, job("a", 2, 0)));
  world.run(1);
  const JobId waiting = world.submit(gang("b", 4, 100, kDomain));
  world.run(90);
  EXPECT_EQ(world.preemptions(), 0);
  EXPECT_TRUE(contains(world.why(waiting).reason, "must be in one domain"));
  world.run(20);
  EXPECT_EQ(hosts_of(world, waiting), (Names{"h0", "h1"}));
}

TEST(Domains, AGangTakesFewOfThemButPreemptsNobodyForThat) {
  World world(kEqual, hosts_in("xyzyzz"));
  const JobId whole = world.submit(gang("a", 5, 100), 10);
  world.run(1);
  EXPECT_EQ(hosts_of(world, whole), (Names{"h2", "h4", "h5"}));
  world.run(20);
  world.submit(on("h5", job("a", 2, 0)));
  world.run(1);
  const JobId split = world.submit(gang("a", 8, 100));
  world.run(1);
  EXPECT_EQ(hosts_of(world, split), (Names{"h1", "h2", "h3", "h4"}));
  EXPECT_EQ(world.preemptions(), 0);
}

HostSpec bridged(const std::string& name) {
  HostSpec spec = host(name, 4);
  for (int a = 0; a < 4; ++a) {
    for (int b = 0; b < 4; ++b) spec.gpus[a].nearness.push_back(a == b ? 0 : (a ^ b) == 2 ? 120 : 2);
  }
  return spec;
}

TEST(Nearness, SingleJobsLeaveAPairWholeAndAJobOfTwoGetsIt) {
  World world(kEqual, {bridged("h0")});
  for (const std::vector<int>& expected : {std::vector{0}, {2}, {1, 3}}) {
    const JobId id = world.submit(job("a", static_cast<int>(expected.size()), 100));
    world.run(1);
    EXPECT_EQ(world[id].placement.at(0).gpus, expected);
  }
}

TEST(Nearness, AWholePairWinsOverATighterFit) {
  HostSpec broken = bridged("h0");
  broken.gpus[0].available = broken.gpus[1].available = false;
  World world(kEqual, {broken, bridged("h1")});
  const JobId id = world.submit(job("a", 2, 100));
  world.run(1);
  EXPECT_EQ(world[id].placement, (Placement{{"h1", {0, 2}}}));
}

TEST(Spares, RunOnlyUnallocatedJobsAndAreNoPartOfEntitlements) {
  World world(kEqual, hosts_in("xxxyyz"));
  world.policy.set_spares({.each = 1, .by_domain = {{"x", 2}}}, world.now);
  for (int i = 0; i < 4; ++i) world.submit(job("a", 2, 100));
  const JobId filler = world.submit(job("b", 2, 0));
  world.run(1);
  EXPECT_EQ(world.spares, (Names{"h1", "h2", "h4"}));
  EXPECT_TRUE(world.spares.contains(world[filler].placement.at(0).host));
  EXPECT_FALSE(world.runs(4));
  EXPECT_TRUE(contains(world.why(4).reason, "and 2 more are spares"));
  EXPECT_DOUBLE_EQ(world.why(4).account.entitled_gpus, 3);
  world.policy.set_spares({}, world.now);
  world.run(1);
  EXPECT_TRUE(world.runs(4));
  EXPECT_DOUBLE_EQ(world.why(4).account.entitled_gpus, 6);
}

TEST(Spares, AReplacementTakesOneInItsDomainAheadOfABetterClaim) {
  const std::vector<HostSpec> hosts = hosts_in("xxxxyy");
  World world(kEqual, hosts);
  world.policy.set_spares({.each = 1}, world.now);
  const JobId struck = world.submit(gang("a", 6, 1000, kDomain));
  world.submit(job("a", 2, 1000));
  const JobId filler = world.submit(on("h3", job("b", 2, 0)));
  world.run(10);
  const JobId owed = world.submit(gang("b", 4, 1000));
  world.run(10);
  fail_host(world, hosts[1]);
  world.run(20);
  EXPECT_EQ(hosts_of(world, struck), (Names{"h0", "h2", "h3"}));
  EXPECT_FALSE(world.runs(owed));
  const auto eviction = std::find_if(world.decisions.begin(), world.decisions.end(),
                                     [](const Decision& one) { return one.at_once; });
  ASSERT_NE(eviction, world.decisions.end());
  EXPECT_EQ(eviction->job, filler);
  EXPECT_EQ(world.spares, Names{"h5"});
  world.set_host(hosts[1]);
  world.run(1);
  EXPECT_EQ(world.spares, (Names{"h1", "h5"}));
}

TEST(Spares, OneStandsInForAHostThatIsOutIfAGangWouldOtherwiseWaitForTheRepair) {
  const std::vector<HostSpec> hosts = hosts_in("xxx");
  World world(kEqual, hosts);
  world.policy.set_spares({.each = 1}, world.now);
  fail_host(world, hosts[0]);
  world.run(1);
  ASSERT_EQ(world.spares.size(), 1U);
  const JobId waiting = world.submit(gang("a", 4, 1000, kDomain));
  world.run(1);
  EXPECT_EQ(hosts_of(world, waiting), (Names{"h1", "h2"}));
  world.set_host(hosts[0]);
  world.run(1);
  EXPECT_EQ(world.spares, Names{"h0"});
}

TEST(Spares, ABusyDomainEmptiesOneHostWithoutPreemptingAnyone) {
  World world(kEqual, hosts_in("xx"));
  for (int i = 0; i < 20; ++i) world.submit(job("a", 1, 1000), 100 + 7 * i);
  world.run(1);
  world.policy.set_spares({.each = 1}, world.now);
  world.run(200);
  ASSERT_EQ(world.spares.size(), 1U);
  for (auto& [id, one] : world.jobs) EXPECT_FALSE(hosts_of(world, id).contains(*world.spares.begin())) << id;
  EXPECT_EQ(world.preemptions(), 0);
}

TEST(Spares, OneThatFailsOrIsAskedForByNameMakesWayForAnother) {
  const std::vector<HostSpec> hosts = hosts_in("---");
  World world(kEqual, hosts);
  world.policy.set_spares({.each = 1}, world.now);
  world.run(1);
  fail_host(world, hosts[2]);
  world.run(1);
  ASSERT_EQ(world.spares, Names{"h1"});
  const JobId named = world.submit(on("h1", job("a", 1, 100)));
  world.run(1);
  EXPECT_TRUE(world.runs(named));
  EXPECT_EQ(world.spares, Names{"h0"});
}

TEST(Ramp, ALargeJobStartsWholeAndTheNextWaitsUntilThatIsPaidFor) {
  World world(kEqual, hosts_in("xxx", 8));
  world.policy.set_ramp(2, world.now);
  world.submit(gang("a", 16, 100));
  for (int i = 0; i < 8; ++i) world.submit(job("a", 1, 100));
  world.run(20);
  EXPECT_NEAR(world[1].starts.at(0), 0, 1e-3);
  for (int i = 0; i < 8; ++i) EXPECT_NEAR(world[2 + i].starts.at(0), 7.9 + 0.5 * i, 1e-3);
  EXPECT_LT(world.rounds, 50);
}

TEST(TopologyProperty, UnderFaultsEveryJobEndsInOneDomainAndTheSparesComeBack) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const std::vector<HostSpec> hosts = hosts_in("xyxyxyxy", 4);
    World world(kEqual, hosts);
    world.policy.set_spares({.each = 1}, world.now);
    world.policy.set_ramp(seed % 3, world.now);
    for (int step = 0; step < 60; ++step) {
      const int gpus = 1 + static_cast<int>(random() % 12);
      const char* account = random() % 2 == 0 ? "a" : "b";
      const double window = 50.0 * static_cast<double>(random() % 3);
      world.submit(gang(account, gpus, window, step % 2 == 0 ? kDomain : ""), 20 + 3 * step);
      const HostSpec& chosen = hosts[random() % hosts.size()];
      random() % 4 == 0 ? fail_host(world, chosen) : world.set_host(chosen);
      world.run(20);
      ASSERT_LE(world.spares.size(), 2U) << seed;
    }
    for (const HostSpec& spec : hosts) world.set_host(spec);
    world.run(1e5);
    for (const auto& [id, one] : world.jobs) ASSERT_EQ(one.state, WorldJob::kEnded) << seed << ": job " << id;
    EXPECT_EQ(world.spares.size(), 2U) << seed;
  }
}

}  // namespace
}  // namespace gpurota::policy
