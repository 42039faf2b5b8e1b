// events: what has happened, and with -f what happens from now on.
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"

namespace gpurota::cli {

namespace {

constexpr int64_t kUsualCount = 50;
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
/// So that a follower of a busy cluster takes many events in one request.
constexpr useconds_t kPause = 100'000;

Json id_json(uint64_t id) { return if_known(id != 0, std::to_string(id)); }

Json event_json(const proto::Event& event) {
  return Json::Object{{"number", event.number()},
                      {"at", event.at()},
                      {"kind", event.kind()},
                      {"subject", event.subject()},
                      {"what", event.what()},
                      {"reason", or_null(event.reason())},
                      {"user", or_null(event.user())},
                      {"hosts", Json::array_of(event.hosts())},
                      {"job", id_json(event.job())},
                      {"parent", id_json(event.parent())},
                      {"name", or_null(event.name())},
                      {"account", or_null(event.account())},
                      {"exit_code", if_known(event.has_exit_code(), event.exit_code())}};
}

/// Its columns have fixed widths, since later lines are not known yet.
std::string event_line(const proto::Event& event) {
  std::string details;
  if (event.job() != 0) {
    details = fmt::format("{} ({}, {})", event.name(), event.user(), event.account());
    if (!event.hosts().empty()) details += " on " + event.hosts(0);
    if (event.hosts_size() > 1) details += fmt::format(" and {} more", event.hosts_size() - 1);
  } else if (!event.user().empty()) {
    details = "by " + event.user();
  }
  if (!event.reason().empty()) details += (details.empty() ? "" : ": ") + event.reason();
  const std::string subject =
      event.kind() == "cluster" ? event.subject() : event.kind() + " " + event.subject();
  return std::string(
      trim(fmt::format("{}  {:<14} {:<11} {}", format_time(event.at()), subject, event.what(), details)));
}

Result<proto::ListEvents> read_filter(const Arguments& arguments) {
  proto::ListEvents filter;
  if (const auto job = arguments.text("--job")) filter.set_job(TRY(named_job(*job)));
  if (arguments.has("--job") && filter.job() == 0) return refuse("there is no job 0");
  filter.set_user(arguments.text("--user").value_or(""));
  filter.set_account(arguments.text("--account").value_or(""));
  filter.set_host(arguments.text("--host").value_or(""));
  const std::vector<std::string_view> kinds{"job", "host", "cluster"};
  for (const std::string& typed : arguments.all("--kind")) {
    const Arguments one({{"--kind", {typed}}}, {});
    filter.add_kinds(std::string(kinds.at(TRY(one.choice("--kind", kinds)).value_or(0))));
  }
  if (const auto span = TRY(arguments.duration("--since"))) filter.set_since(unix_now() - span->count());
  return filter;
}

class Reader {
 public:
  using Events = std::vector<proto::Event>;

  Reader(Client client, proto::ListEvents filter, Patience patience)
      : client_(std::move(client)), filter_(std::move(filter)), patience_(patience) {}

  /// The newest `count`, oldest first. What is read next follows them.
  Result<Events> newest(size_t count) {
    Events events;
    proto::EventList page = TRY(ask());
    seen_ = page.latest();
    for (;; page = TRY(ask())) {
      events.insert(events.end(), page.events().begin(), page.events().end());
      if (events.size() >= count || !page.more()) break;
      filter_.set_before(page.next());
    }
    events.resize(std::min(events.size(), count));
    std::reverse(events.begin(), events.end());
    return events;
  }

  void go_to(uint64_t number) { seen_ = number; }
  [[nodiscard]] bool has_more() const { return has_more_; }

  Result<Events> next() {
    filter_.set_after(seen_);
    const proto::EventList page = TRY(ask());
    if (page.missed() && seen_ != 0)
      print_hint(fmt::format("some events after number {} are no longer kept", seen_));
    seen_ = page.next();
    has_more_ = page.more();
    return Events(page.events().begin(), page.events().end());
  }

  Result<> await_news() {
    ::usleep(kPause);
    proto::Request request;
    request.mutable_await_event()->set_after(seen_);
    TRY(client_.ask(std::move(request), proto::Response::kDone, kLasting));
    return {};
  }

 private:
  Result<proto::EventList> ask() {
    proto::Request request;
    *request.mutable_list_events() = filter_;
    return TRY(client_.ask(std::move(request), proto::Response::kEvents, patience_)).events();
  }

  Client client_;
  proto::ListEvents filter_;
  Patience patience_;
  uint64_t seen_ = 0;
  bool has_more_ = false;
};

void print_lines(const Reader::Events& events, bool as_json) {
  for (const proto::Event& event : events) {
    if (as_json) {
      print(event_json(event).dump_compact() + "\n");
    } else {
      print_line(event_line(event));
    }
  }
}

Result<int> events(const Arguments& arguments) {
  const bool follow = arguments.has("--follow");
  const bool as_json = arguments.has("--json");
  const auto count = TRY(arguments.integer("--lines", 0, kMost));
  const auto after = TRY(arguments.integer("--after", 0, kMost));
  if (count && after) return refuse("give -n or --after, not both");
  proto::ListEvents filter = TRY(read_filter(arguments));
  Reader reader(TRY(Client::connect()), std::move(filter), follow ? kLasting : kBrief);

  Reader::Events past;
  if (after) {
    reader.go_to(*after);
    do {
      for (proto::Event& event : TRY(reader.next())) past.push_back(std::move(event));
    } while (reader.has_more());
  } else {
    past = TRY(reader.newest(count.value_or(arguments.has("--since") ? kMost : kUsualCount)));
  }
  if (as_json && !follow) {
    print_items(Json::array_of(past, event_json));
    return 0;
  }
  print_lines(past, as_json);
  if (past.empty() && !follow) print_hint("no event matches");
  while (follow && !output_failed()) {
    if (!reader.has_more()) TRY(reader.await_news());
    print_lines(TRY(reader.next()), as_json);
  }
  return 0;
}

}  // namespace

Command events_command() {
  return {
      .name = "events",
      .summary = "print what has happened to jobs, hosts and budgets",
      .options = {{"-f,--follow", "", "go on printing events as they happen"},
                  {"-n,--lines", "N", "begin with the newest N that match (default 50; all with --since)"},
                  {"--since", "D", "only those within this time, such as 2h"},
                  {"--after", "NUMBER", "begin after the event that has this number in JSON"},
                  {"-j,--job", "JOB", "only this job's, with its members or replicas"},
                  {"-u,--user", "USER", "only this user's jobs and orders"},
                  {"-A,--account", "ACCOUNT", "only the jobs of this account and those below it"},
                  {"-w,--host", "HOST", "only this host and the jobs on it"},
                  {"--kind", "job|host|cluster", "only this kind; may be repeated", Option::kRepeated},
                  {"--json", "", "print JSON; with -f, one object a line"}},
      .run = events,
      .examples =
          "  gpurota events -f -u $USER\n"
          "  gpurota events --kind host --since 1d\n"
          "  gpurota events -f -n 0 --job 41 --json"};
}

}  // namespace gpurota::cli
