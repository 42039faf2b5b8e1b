#include "scheduler/leader/web/api.h"

#include <algorithm>

#include "base/install.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "proto/names.h"
#include "scheduler/budgets/names.h"
#include "scheduler/json/accounts.h"
#include "scheduler/json/goodput.h"
#include "scheduler/json/hosts.h"
#include "scheduler/json/jobs.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/views.h"
#include "scheduler/leader/web/parameters.h"
#include "scheduler/leader/web/timeline_route.h"

namespace gpurota::leader::web {
namespace {

constexpr std::string_view kPrefix = "/api/v1/";
constexpr std::string_view kJobs = "jobs/";
constexpr const char* kJsonType = "application/json";
constexpr double kWeek = 7 * 86400;
constexpr uint64_t kUsualPage = 50;
constexpr uint64_t kLongestPage = 200;
constexpr int kMostStints = 1000;

Error not_found(Error error) {
  error.os_code = ENOENT;
  return error;
}

/// Takes the answer that a command would get from one of requests.h's functions.
template <class Function, class... Arguments>
Result<proto::Response> ask(State& state, Function function, const Arguments&... arguments) {
  TRY(function(state, Ticket(), arguments...));
  proto::Response response =
      std::move(*state.output.messages.back().second.mutable_response()->mutable_response());
  state.output.messages.pop_back();
  return response;
}

Json::Object members_of(const Json& object) { return std::get<Json::Object>(object.value()); }

Result<Json::Object> job_with_why(State& state, const proto::JobView& view) {
  Json::Object job = members_of(job_json(view));
  job.emplace_back("why", explanation_json(TRY(ask(state, why, view.id())).explanation()));
  return job;
}

/// As its view has it, without the cost of a view.
std::string_view shown_state(State& state, const Job& job) {
  if (is_whole(job)) return proto::name_of(listed_view(state, job).state());
  return proto::name_of(job.has_holding() && !state.reachable(job) ? proto::STATE_UNKNOWN : job.state());
}

bool holds_gpus(State& state, const Job& job) {
  const std::vector<Job*> replicas = live_replicas(state, job);
  return job.has_holding() ||
         std::any_of(replicas.begin(), replicas.end(), [](const Job* one) { return one->has_holding(); });
}

Json counts_json(const std::map<std::string, size_t>& counts) {
  size_t total = 0;
  for (const auto& [name, count] : counts) total += count;
  Json::Object members{{"total", total}};
  members.insert(members.end(), counts.begin(), counts.end());
  return members;
}

const char* use_of(const proto::HostView& host, int position) {
  if (host.holders(position) != 0) return "held";
  const proto::Gpu& gpu = host.info().gpus(position);
  const auto& outsiders = host.status().outsiders();
  const bool is_taken = std::any_of(outsiders.begin(), outsiders.end(),
                                    [&](const proto::Outsider& one) { return one.gpu() == gpu.uuid(); });
  return is_taken || host.info().observing() || gpu_state(host, gpu) != "ready" ? "closed" : "free";
}

Result<Json::Object> cluster_route(State& state, const std::string& label) {
  std::map<std::string, size_t> hosts;
  std::map<std::string, size_t> gpus{{"held", 0}, {"free", 0}, {"closed", 0}};
  const proto::Response listed = TRY(ask(state, list_hosts));
  for (const proto::HostView& host : listed.hosts().hosts()) {
    ++hosts[proto::name_of(host.state())];
    for (int position = 0; position < host.info().gpus_size(); ++position) ++gpus[use_of(host, position)];
  }
  std::map<std::string, size_t> jobs;
  for (const auto& [id, job] : state.jobs) {
    if (whole_of(state, job) == nullptr) ++jobs[std::string(shown_state(state, job))];
  }
  refresh_policy(state);
  return Json::Object{{"id", state.ledger.cluster().id()},
                      {"version", version()},
                      {"label", or_null(label)},
                      {"hosts", counts_json(hosts)},
                      {"gpus", counts_json(gpus)},
                      {"jobs", counts_json(jobs)},
                      {"waiting_gpus", state.policy->line(0, state.now).gpus}};
}

Result<Json::Object> hosts_route(State& state) {
  Json::Array drains;
  for (const auto& [name, host] : state.hosts) {
    for (const proto::ClosureEntry& closure : host.closures.closures())
      drains.push_back(drain_json(drain_view(state, host, closure)));
  }
  const proto::Response hosts = TRY(ask(state, list_hosts));
  const proto::Response repairs = TRY(ask(state, order_repairs, proto::User(), proto::RepairCommand()));
  Json::Object answer;
  answer.emplace_back("items", Json::array_of(hosts.hosts().hosts(), host_json));
  answer.emplace_back("drains", std::move(drains));
  answer.emplace_back("repairs", Json::array_of(repairs.repairs().targets(), repair_json));
  return answer;
}

Result<Json::Object> goodput_route(State& state, const http::Request& request) {
  proto::AskGoodput question;
  question.set_since(
      TRY(TRY(Parameters::of(request, {"since"})).seconds("since")).value_or(state.wall - kWeek));
  return members_of(cluster_goodput_json(TRY(ask(state, show_goodput, question)).goodput()));
}

struct Filter {
  std::optional<std::string> user;
  std::optional<std::string> account;
  std::optional<std::string> standing;

  [[nodiscard]] bool passes(State& state, const Job& job) const {
    if (user && *user != user_name(job.spec().owner())) return false;
    if (account) {
      const std::string own = lower_case(job.spec().account());
      if (own != *account && !is_below(own, *account)) return false;
    }
    if (standing == "waiting" || standing == "holding")
      return holds_gpus(state, job) == (standing == "holding");
    return !standing || *standing == shown_state(state, job);
  }
};

Result<Filter> filter_of(const Parameters& given) {
  Filter filter{given.text("user"), given.text("account"), given.text("state")};
  if (filter.account) filter.account = lower_case(*filter.account);
  std::vector<std::string_view> known{"waiting", "holding"};
  for (int number = proto::JobState_MIN; number <= proto::JobState_MAX; ++number) {
    const auto state = static_cast<proto::JobState>(number);
    if (!proto::has_ended(state)) known.push_back(proto::name_of(state));
  }
  if (!filter.standing || contains(known, *filter.standing)) return filter;
  return fail("state: {} is none of {}", in_quotes(*filter.standing), join(known, ", "));
}

Result<Json::Object> queue_route(State& state, const http::Request& request, const HasTime& has_time) {
  const auto given = TRY(Parameters::of(request, {"limit", "after", "user", "account", "state"}));
  const uint64_t limit = TRY(given.count("limit", 1, kLongestPage)).value_or(kUsualPage);
  const JobId after = TRY(given.count("after")).value_or(0);
  const Filter filter = TRY(filter_of(given));
  std::vector<JobId> ids;
  for (const auto& [id, job] : state.jobs) {
    if (whole_of(state, job) == nullptr && filter.passes(state, job)) ids.push_back(id);
  }
  Json::Array items;
  auto next = std::upper_bound(ids.begin(), ids.end(), after);
  for (size_t bytes = 0; next != ids.end() && items.size() < limit && bytes < kPageBytes;) {
    const proto::JobView view = listed_view(state, state.jobs.at(*next++));
    bytes += view.ByteSizeLong();
    items.emplace_back(TRY(job_with_why(state, view)));
    if (!has_time()) break;
  }
  Json::Object answer{{"total", ids.size()},
                      {"next", next == ids.end() ? Json() : Json(std::to_string(next[-1]))}};
  answer.emplace_back("items", std::move(items));
  return answer;
}

Result<Json::Object> job_route(State& state, std::string_view name) {
  const auto id = parse_number<int64_t>(name);
  if (!id || *id <= 0) return not_found(fail("there is no job {}", in_quotes(name)));
  const Result<proto::Response> shown = ask(state, show, static_cast<JobId>(*id));
  if (!shown) return not_found(fail("there is no job {}", *id));
  proto::JobView view = shown->job();
  view.mutable_stints()->DeleteSubrange(0, std::max(view.stints_size() - kMostStints, 0));
  return job_with_why(state, view);
}

}  // namespace

http::Response error_response(unsigned status, std::string_view why) {
  return {status, kJsonType, Json(Json::Object{{"error", why}}).dump_compact() + "\n"};
}

Api::Api(const std::string& label) : label_(label), history_(std::make_unique<History>()) {}

Api::~Api() = default;

void Api::forget() { history_->clear(); }

http::Response Api::answer(State& state, const http::Request& request, const HasTime& has_time) {
  const std::string_view path = request.path;
  const std::string_view route = path.starts_with(kPrefix) ? path.substr(kPrefix.size()) : "";
  Result<Json::Object> members = [&]() -> Result<Json::Object> {
    if (route == "timeline") return timeline_route(state, *history_, request, has_time);
    if (route == "queue") return queue_route(state, request, has_time);
    if (route == "goodput") return goodput_route(state, request);
    if (route != "cluster" && route != "hosts" && route != "share" && !route.starts_with(kJobs)) {
      return not_found(fail(
          "there is no route {}; under {} are cluster, hosts, share, goodput, queue, jobs/ID and timeline",
          in_quotes(path), kPrefix));
    }
    TRY(Parameters::of(request, {}));
    if (route == "cluster") return cluster_route(state, label_);
    if (route == "hosts") return hosts_route(state);
    if (route == "share") return members_of(share_tree_json(TRY(ask(state, share)).shares()));
    return job_route(state, route.substr(kJobs.size()));
  }();
  if (!members) return error_response(members.error().os_code == ENOENT ? 404 : 400, members.error().message);
  members->emplace(members->begin(), "now", state.wall);
  return {200, kJsonType, Json(*std::move(members)).dump_compact() + "\n"};
}

}  // namespace gpurota::leader::web
