#include "tests/scheduler/leader/test_cluster.h"

#include <algorithm>

#include "proto/framing.h"
#include "proto/names.h"
#include "scheduler/leader/database/sqlite.h"
#include "scheduler/leader/ledger/ledger.h"
#include "tests/scheduler/leader/test_postgres.h"

namespace gpurota::leader {

using test::must;

namespace {

bool has_processes(const FakeAgent::Record& record) {
  return record.report.holds_gpus() || record.report.state() == proto::STATE_PARKED;
}

}  // namespace

proto::User user(uint32_t uid) {
  proto::User made;
  made.set_uid(uid);
  made.set_name(fmt::format("u{}", uid));
  made.add_group_names(uid % 2 == 0 ? "even" : "odd");
  made.set_is_operator(uid == 0);
  return made;
}

proto::JobSpec job_of(double seconds, double window, const std::string& account) {
  proto::JobSpec spec;
  spec.add_argv("/bin/work");
  spec.add_argv(std::to_string(seconds));
  spec.add_environment("SECRET=hunter2");
  spec.set_directory("/home/u");
  spec.set_account(account);
  if (window > 0) spec.set_min_runtime_s(window);
  return spec;
}

proto::JobSpec on_host(proto::JobSpec spec, const std::string& host) {
  spec.set_host(host);
  return spec;
}

proto::Request submit_request(const proto::JobSpec& spec, const std::string& token) {
  proto::Request request;
  *request.mutable_submit()->mutable_spec() = spec;
  request.mutable_submit()->set_token(token);
  return request;
}

proto::Request cancel_request(uint64_t job) {
  proto::Request request;
  request.mutable_cancel()->set_job(job);
  return request;
}

proto::Request suspend_request(uint64_t job, proto::JobState to) {
  proto::Request request;
  request.mutable_suspend()->set_job(job);
  request.mutable_suspend()->set_to(to);
  return request;
}

proto::Request resume_request(uint64_t job) {
  proto::Request request;
  request.mutable_resume()->set_job(job);
  return request;
}

proto::Request apply_request(const std::string& text, const std::string& token) {
  proto::Request request;
  request.mutable_apply_budgets()->set_text(text);
  request.mutable_apply_budgets()->set_file_name("b.toml");
  request.mutable_apply_budgets()->set_token(token);
  return request;
}

proto::Request checkpoint_request(uint64_t job) {
  proto::Request request;
  request.mutable_checkpoint()->set_job(job);
  return request;
}

proto::Request host_request(proto::HostOrder::Action action, const std::string& host,
                            std::optional<uint32_t> gpu) {
  proto::Request request;
  request.mutable_host_order()->set_action(action);
  proto::Target& target = *request.mutable_host_order()->add_targets();
  target.set_host(host);
  if (gpu) target.set_gpu(*gpu);
  return request;
}

std::string refusal_of(const proto::Response& response) {
  return response.failure().kind() == proto::Failure::REFUSED ? response.failure().message()
                                                              : "(not refused)";
}

TestCluster::TestCluster(int hosts, int gpus, const std::string& budgets) {
  if (!budgets.empty()) {
    options.budgets_path = directory.path() + "/budgets.toml";
    must(replace_file(options.budgets_path, budgets));
  }
  if (!postgres_address().empty()) empty_postgres();
  start_leader();
  for (int i = 0; i < hosts; ++i) add_host(gpus);
}

FakeAgent& TestCluster::add_host(int gpus, const std::string& type) {
  FakeAgent& agent = agents.emplace_back(fmt::format("host{}", agents.size()), gpus, type);
  connect(agent);
  settle();
  return agent;
}

void TestCluster::equip(const std::string& tier) {
  for (FakeAgent& agent : agents) {
    agent.equip(tier);
    connect(agent);
  }
  settle();
}

void TestCluster::power_off(FakeAgent& agent) {
  disconnect(agent);
  agent.dead = true;
}

void TestCluster::power_on(FakeAgent& agent) {
  for (const auto& [job, record] : agent.records) {
    if (has_processes(record)) agent.fault(job, now);
  }
  agent.dead = false;
  connect(agent);
}

void TestCluster::expect_one_copy_of_each_job() const {
  std::map<uint64_t, uint64_t> visits;
  for (const FakeAgent& agent : agents) {
    for (const auto& [job, record] : agent.records) {
      if (agent.dead || !has_processes(record)) continue;
      if (visits.emplace(job, record.order.visit()).first->second != record.order.visit())
        throw std::runtime_error(fmt::format("job {} has two live copies", job));
    }
  }
}

proto::DrainView TestCluster::order(proto::HostOrder::Action action, const std::string& host,
                                    std::optional<uint32_t> gpu) {
  const proto::Response response = ask(host_request(action, host, gpu), 0);
  if (response.has_failure()) throw std::runtime_error(response.failure().message());
  return response.drains().targets(0);
}

proto::HostState TestCluster::host_state(const std::string& host) {
  proto::Request request;
  request.mutable_list_hosts();
  const proto::Response response = ask(request);
  for (const proto::HostView& view : response.hosts().hosts()) {
    if (view.info().name() == host) return view.state();
  }
  throw std::runtime_error("there is no host " + host);
}

void TestCluster::connect(FakeAgent& agent) { agent.connect(++last_id_, now); }

void TestCluster::disconnect(FakeAgent& agent) {
  if (service && agent.connection != 0) service->disconnected(agent.connection, now);
  agent.connection = 0;
  agent.inbox.clear();
}

void TestCluster::kill_leader() {
  service.reset();
  for (FakeAgent& agent : agents) disconnect(agent);
}

void TestCluster::start_leader() {
  options.new_cluster_id = fmt::format("cluster{}", ++last_id_);
  Ledger ledger = must(postgres_address().empty() ? Ledger::open(ledger_path)
                                                  : Ledger::open(locked_session(), ledger_path));
  service = must(Service::open(std::move(ledger), options, now));
}

void TestCluster::restart() {
  kill_leader();
  start_leader();
  for (FakeAgent& agent : agents) {
    if (!agent.dead) connect(agent);
  }
}

bool TestCluster::deliver(FakeAgent& agent) {
  if (agent.connection == 0 || agent.outbox.empty()) return false;
  service->receive(agent.connection, agent.outbox.front(), now);
  agent.outbox.pop_front();
  return true;
}

bool TestCluster::flush() {
  flush_at_ = Seconds::max();
  if (!service) return false;
  const Output output = service->flush(now);
  flush_at_ = now.steady + output.wait;
  for (const auto& [connection, message] : output.messages) {
    if (message.has_welcome() || message.has_rejection()) greetings.push_back(message);
    if (message.has_response()) answers[message.response().ticket()] = message.response().response();
    for (FakeAgent& agent : agents) {
      if (agent.connection == connection && message.has_assignment())
        agent.inbox.push_back(message.assignment());
      if (agent.connection == connection && message.has_upcoming())
        agent.upcoming.push_back(message.upcoming());
      if (agent.connection == connection && message.has_repair())
        agent.repair_orders.push_back(message.repair());
    }
  }
  for (FakeAgent& agent : agents) {
    if (std::count(output.closes.begin(), output.closes.end(), agent.connection) > 0) disconnect(agent);
  }
  if (output.failure) {
    ++ledger_failures;
    kill_leader();
  }
  return !output.messages.empty();
}

void TestCluster::settle() {
  for (int rounds = 0;; ++rounds) {
    if (rounds > 1000) throw std::runtime_error("the leader and the agents never fall silent");
    bool moved = false;
    for (FakeAgent& agent : agents) {
      agent.work(now);
      while (deliver(agent)) moved = true;
    }
    expect_one_copy_of_each_job();
    if (!flush() && !moved) return;
  }
}

void TestCluster::skip(double seconds) {
  now.steady += Seconds(seconds);
  now.wall += seconds;
}

void TestCluster::run_for(double seconds) {
  const Seconds end = now.steady + Seconds(seconds);
  for (settle(); now.steady < end; settle()) {
    Seconds next = std::min(end, flush_at_);
    for (const FakeAgent& agent : agents) next = std::min(next, agent.next_exit().value_or(end));
    // A real timer is always a little late.
    skip(std::max((next - now.steady).count(), 0.0) + 1e-5);
  }
}

uint64_t TestCluster::send(proto::Request request, uint32_t uid) {
  request.set_version(proto::kProtocolVersion);
  *request.mutable_caller() = user(uid);
  const auto agent =
      std::find_if(agents.begin(), agents.end(), [](const auto& a) { return a.connection != 0; });
  if (agent == agents.end()) return 0;
  proto::ForwardedRequest& forwarded = *agent->outbox.emplace_back().mutable_request();
  forwarded.set_ticket(++last_id_);
  *forwarded.mutable_request() = std::move(request);
  return last_id_;
}

proto::Response TestCluster::ask(const proto::Request& request, uint32_t uid) {
  const uint64_t ticket = send(request, uid);
  settle();
  if (!answers.contains(ticket)) throw std::runtime_error("the request was not answered");
  return answers.at(ticket);
}

uint64_t TestCluster::submit(const proto::JobSpec& spec, uint32_t uid) {
  const proto::Response response = ask(submit_request(spec), uid);
  if (response.has_failure()) throw std::runtime_error(response.failure().message());
  return response.submitted().job().id();
}

proto::JobView TestCluster::show(uint64_t job) {
  proto::Request request;
  request.mutable_show()->set_job(job);
  return ask(request).job();
}

std::string TestCluster::state_of(uint64_t job) { return std::string(proto::name_of(show(job).state())); }

proto::Explanation TestCluster::why(uint64_t job) {
  proto::Request request;
  request.mutable_why()->set_job(job);
  return ask(request).explanation();
}

proto::AccountShare TestCluster::share(const std::string& account) {
  proto::Request request;
  request.mutable_share();
  const proto::Response response = ask(request);
  for (const proto::AccountShare& figures : response.shares().accounts()) {
    if (figures.account() == account) return figures;
  }
  throw std::runtime_error("no share for " + account);
}

std::map<uint64_t, proto::EndedJob> TestCluster::history() {
  std::map<uint64_t, proto::EndedJob> jobs;
  proto::Request request;
  request.mutable_list_history()->set_with_stints(true);
  do {
    const proto::History page = ask(request).history();
    for (const proto::EndedJob& ended : page.jobs()) jobs[ended.job().id()] = ended;
    request.mutable_list_history()->set_after(page.next());
  } while (request.list_history().after() != 0);
  return jobs;
}

void TestCluster::sql(const std::string& script) const {
  must(must(Sqlite::open(ledger_path))->run_script(script));
}

}  // namespace gpurota::leader
