// The events that the leader keeps, and those who read them.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "scheduler/leader/records/events.h"
#include "tests/scheduler/leader/deferral_requests.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;
using Lines = std::vector<std::string>;

proto::EventList page(TestCluster& cluster, const proto::ListEvents& filter) {
  proto::Request request;
  *request.mutable_list_events() = filter;
  return cluster.ask(request, 9).events();
}

/// Gives what has happened since it was last called.
class Follower {
 public:
  explicit Follower(TestCluster& cluster) : cluster_(cluster) {
    filter.set_after(page(cluster, {}).latest());
  }

  Lines operator()() {
    Lines lines;
    cluster_.settle();
    for (bool more = true; more;) {
      const proto::EventList list = page(cluster_, filter);
      EXPECT_FALSE(list.missed());
      for (const proto::Event& event : list.events()) lines.push_back(event.subject() + " " + event.what());
      filter.set_after(list.next());
      more = list.more();
    }
    return lines;
  }

  proto::ListEvents filter;

 private:
  TestCluster& cluster_;
};

TEST(Events, AJobsLifeIsToldOnceWhateverBecomesOfTheLeader) {
  TestCluster cluster;
  Follower news(cluster);
  const uint64_t job = cluster.submit(job_of(100));
  EXPECT_EQ(news(), (Lines{"1 submitted", "1 running"}));
  cluster.restart();
  cluster.run_for(70);
  EXPECT_EQ(news(), Lines{"leader started"});
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.ask(resume_request(job));
  EXPECT_EQ(news(), (Lines{"1 held", "1 parked", "1 resumed", "1 running"}));
  cluster.agents[0].fault(job, cluster.now);
  cluster.run_for(5);
  EXPECT_EQ(news(), (Lines{"1 requeued", "1 running"}));

  // The leader hears of the end, and dies before that is durable.
  cluster.agents[0].fail(job, 3, cluster.now);
  cluster.deliver(cluster.agents[0]);
  cluster.restart();
  EXPECT_EQ(news(), (Lines{"leader started", "1 failed"}));
  const proto::EventList newest = page(cluster, {});
  EXPECT_EQ(newest.events(0).exit_code(), 3);
  EXPECT_EQ(newest.events(0).hosts(0), "host0");
  EXPECT_FALSE(contains(newest.SerializeAsString(), "hunter2"));
}

TEST(Events, AStintThatNoLeaderSawIsStillTold) {
  TestCluster cluster;
  Follower news(cluster);
  cluster.send(submit_request(job_of(1)));
  cluster.deliver(cluster.agents[0]);
  cluster.flush();
  cluster.agents[0].work(cluster.now);
  cluster.skip(2);
  cluster.agents[0].work(cluster.now);
  cluster.restart();
  EXPECT_EQ(news(), (Lines{"1 submitted", "leader started", "1 running", "1 completed"}));
}

TEST(Events, HostsAndGpusAreToldOfWhenTheirStateChanges) {
  TestCluster cluster(2, 2);
  Follower news(cluster);
  cluster.order(HostOrder::CORDON, "host1", 1);
  cluster.restart();
  cluster.order(HostOrder::UNCORDON, "host1", 1);
  EXPECT_EQ(news(), (Lines{"host1:1 cordoned", "leader started", "host1:1 ready"}));

  news.filter.add_kinds("host");
  proto::JobSpec spec = job_of(30, 60);
  spec.set_host("host1");
  cluster.submit(spec);
  cluster.order(HostOrder::DRAIN, "host1");
  EXPECT_EQ(news(), Lines{"host1 draining"});
  cluster.run_for(31);
  EXPECT_EQ(news(), Lines{"host1 drained"});

  cluster.kill_leader();
  cluster.power_off(cluster.agents[1]);
  cluster.restart();
  EXPECT_EQ(news(), Lines{});
  cluster.run_for(16);
  EXPECT_EQ(news(), Lines{"host1 unreachable"});
  cluster.order(HostOrder::FENCE, "host1");
  cluster.ask(host_request(HostOrder::REMOVE, "host1"), 0);
  cluster.restart();
  EXPECT_EQ(news(), (Lines{"host1 fenced", "host1 removed"}));
}

TEST(Events, FiltersPickAnArrayAUserAnAccountOrAHost) {
  TestCluster cluster(2, 1,
                      "[accounts.\"a/x\"]\nshare = 1\n[accounts.a]\nshare = 1\n[accounts.ab]\nshare = 1\n");
  Follower of_array(cluster);
  Follower of_user(cluster);
  Follower of_account(cluster);
  Follower of_host(cluster);
  proto::JobSpec spec = job_of(10, 0, "ab");
  spec.set_host("host0");
  of_array.filter.set_job(submit_array(cluster, "5-6", spec));
  cluster.submit(job_of(10, 0, "a/x"), 2);
  cluster.run_for(21);
  EXPECT_EQ(of_array(), (Lines{"1 submitted", "1_5 running", "1_5 completed", "1_6 running", "1_6 completed",
                               "1 completed"}));
  of_user.filter.set_user("u2");
  EXPECT_EQ(of_user(), (Lines{"4 submitted", "4 running", "4 completed"}));
  of_account.filter.set_account("A");
  EXPECT_EQ(of_account(), (Lines{"4 submitted", "4 running", "4 completed"}));
  of_host.filter.set_host("host1");
  EXPECT_EQ(of_host(), (Lines{"4 running", "4 completed"}));
}

TEST(Events, AFollowerIsWokenOnlyByANewEvent) {
  TestCluster cluster;
  proto::Request request;
  request.mutable_await_event()->set_after(page(cluster, {}).latest());
  const uint64_t ticket = cluster.send(request);
  cluster.run_for(100);
  EXPECT_FALSE(cluster.answers.contains(ticket));
  cluster.ask(apply_request("[accounts.a]\nshare = 1\n"), 0);
  EXPECT_TRUE(cluster.answers.at(ticket).has_done());
  EXPECT_EQ(page(cluster, {}).events(0).subject(), "budgets");
  EXPECT_TRUE(cluster.ask(request).has_done());
}

TEST(Events, OldOnesGoAndAReaderThatFellBehindIsTold) {
  TestCluster cluster;
  State& state = cluster.service->state(cluster.now);
  while (state.events->log.latest() < kEventsKept + 1000) state.events->log.add(state, {});
  proto::ListEvents filter;
  filter.set_after(999);
  const proto::EventList late = page(cluster, filter);
  EXPECT_TRUE(late.missed());
  EXPECT_TRUE(late.more());
  EXPECT_EQ(late.events(0).number(), 1001);
  filter.set_after(1000);
  EXPECT_FALSE(page(cluster, filter).missed());
}

TEST(Events, NoNumberIsUsedAgainAfterARestore) {
  TestCluster cluster;
  proto::ListEvents filter;
  // As if it had read on after the backup was made.
  filter.set_after(page(cluster, {}).latest() + 500);
  proto::Request early;
  *early.mutable_list_events() = filter;
  EXPECT_TRUE(contains(refusal_of(cluster.ask(early)), "there is no event"));
  announce_restore(cluster.service->state(cluster.now).ledger, cluster.now.wall);
  cluster.flush();
  cluster.restart();
  const proto::EventList list = page(cluster, filter);
  ASSERT_EQ(list.events_size(), 2);
  EXPECT_EQ(list.events(0).what(), "restored");
  EXPECT_TRUE(list.missed());
}

}  // namespace
}  // namespace gpurota::leader
