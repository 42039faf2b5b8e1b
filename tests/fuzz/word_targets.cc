// What people type as one word or one line.

#include <algorithm>
#include <cmath>
#include <csignal>

#include "agent/health/settings.h"
#include "base/nvidia/cuda_driver.h"
#include "base/printable.h"
#include "base/settings/table.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/hosts/targets.h"
#include "cli/job/checks.h"
#include "cli/job/names.h"
#include "cli/job/spec.h"
#include "proto/arrays.h"
#include "proto/labels.h"
#include "scheduler/replay/assumptions.h"
#include "tests/fuzz/target.h"

namespace gpurota::fuzz {
namespace {

namespace health = agent::health;

bool duration(const std::string& text) {
  const auto length = parse_duration(text, BareNumber::kMinutes);
  const auto strictly = parse_duration(text);
  expect(!strictly || (length && *length == *strictly), "allowing bare numbers changes no other form");
  if (!length) return false;
  const double seconds = length->count();
  expect(seconds >= 0 && seconds <= 100 * 365 * 86400.0, "a duration is from 0 to a century");
  const auto shown = parse_duration(format_duration(*length));
  expect(shown && std::abs(shown->count() - seconds) <= 0.5 + seconds / 24,
         "what is shown reads back nearly");
  const auto printed = parse_duration(settings::format_time(*length));
  expect(printed && *printed == *length, "a setting reads back");
  return true;
}

bool size(const std::string& text) {
  const auto bytes = parse_size(text);
  if (!bytes) return false;
  expect(bytes->count < uint64_t{1} << 62, "sizes can be added up");
  const auto printed = parse_size(settings::format_bytes(*bytes));
  expect(printed && *printed == *bytes, "a setting reads back");
  if (const auto shown = parse_size(format_size(*bytes)))
    expect((*shown - *bytes + (*bytes - *shown)).count <= bytes->count / 19,
           "what is shown reads back nearly");
  return true;
}

bool deadline(const std::string& text) {
  constexpr double kNow = 1.8e9;
  const auto moment = cli::parse_deadline(text, kNow);
  if (!moment) return false;
  expect(*moment >= kNow && *moment < 2.6e11, "a deadline has not passed, and its year has four digits");
  expect(!has_nul(text), "nothing hides behind a NUL");
  return true;
}

bool host_range(const std::string& text) {
  const auto targets = cli::parse_targets(text);
  if (!targets) return false;
  expect(!targets->empty() && targets->size() <= 10000, "a range has from 1 to 10,000 members");
  for (const proto::Target* target : {&targets->front(), &targets->back()}) {
    const auto again = cli::parse_targets(cli::name_of(*target));
    expect(again && again->size() == 1 && again->front().SerializeAsString() == target->SerializeAsString(),
           "a member's name names it alone");
  }
  return true;
}

bool array(const std::string& text) {
  const auto shape = proto::parse_array(text);
  if (!shape) return false;
  const auto indices = proto::indices_in(shape->indices());
  expect(indices && !indices->empty() && indices->size() <= proto::kMostMembers &&
             indices->back() <= proto::kHighestIndex,
         "an array is within its limits");
  const auto again = proto::parse_array(proto::format_ranges(shape->indices(), shape->limit()));
  expect(again && again->SerializeAsString() == shape->SerializeAsString(), "what is shown reads back");
  return true;
}

std::string as_typed(const health::Command& command) {
  std::string text;
  for (const std::string& word : command) {
    text += " \"";
    for (const char letter : word) text.append(letter == '"' || letter == '\\' ? "\\" : "").push_back(letter);
    text += '"';
  }
  return text;
}

void expect_runnable(const std::string& name, const health::Command& command) {
  expect(!name.empty() && name.find_first_of("/. ") == std::string::npos, "the name can be a file's");
  expect(command.at(0).starts_with('/'), "the program's path is absolute");
  expect(health::parse_command(as_typed(command)).value_or({}) == command, "quoted words read back");
}

bool health_setting(const std::string& text) {
  const auto hook = health::parse_hook(text);
  if (hook) expect_runnable(hook->name, hook->command);
  const auto check = health::parse_check(text);
  if (check) {
    expect_runnable(check->name, check->command);
    expect(std::min(check->every, check->limit) >= Seconds(0.1), "a check cannot spin");
    expect(!check->by_status.contains(0), "status 0 is health");
  }
  const auto rules = health::parse_rules({text});
  if (rules) {
    const auto& [source, response] = *rules->begin();
    expect(response != health::Response::kJob || source.starts_with("xid-"), "only an Xid is a job's fault");
    expect(health::parse_rules({source + "=log"}).value_or({}).contains(source), "a source has one spelling");
  }
  return hook || check || rules;
}

bool assumption(const std::string& text) {
  replay::Assumptions given;
  const bool accepted = static_cast<bool>(replay::assume(given, text));
  for (const replay::Assumption& each : replay::all_assumptions()) {
    replay::Assumptions again;
    const std::string value = each.text_in(given);
    expect(accepted || value == each.text_in(again), "a refusal changes nothing");
    expect(static_cast<bool>(replay::assume(again, fmt::format("{}={}", each.name, value))),
           "what is shown is accepted");
  }
  (void)replay::check_assumptions(given, 1);
  return accepted;
}

bool name(const std::string& text) {
  const auto number = cli::parse_signal(text);
  expect(!number || (*number >= 1 && *number < NSIG), "a signal exists");
  const auto label = proto::parse_label(text);
  expect(!label || (label->first + "=" + label->second == text && escape_unprintable(text) == text),
         "a label is what was typed, and printable");
  const auto uuid = parse_uuid(text);
  expect(!uuid || lower_case(format_uuid(*uuid)) == lower_case(text), "a UUID reads back");
  return number || label || uuid;
}

bool printable(const std::string& text) {
  const std::string shown = escape_unprintable(text);
  expect(
      std::none_of(shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }),
      "no control character is left");
  expect(escape_unprintable(shown) == shown, "once is enough");
  const std::string cut = cut_short(shown, shown.size() / 2);
  expect(escape_unprintable(cut) == cut, "no character is cut in two");
  return true;
}

/// No agent answers here, so only a plain id can be accepted.
bool job_name(const std::string& text) {
  const auto ids = cli::named_jobs(text);
  expect(!ids || (ids->size() == 1 && text.find(std::to_string(ids->front())) != std::string::npos),
         "the id is the one that was typed");
  return static_cast<bool>(ids);
}

bool container_command(const std::string& text) {
  const bool starts = cli::starts_docker_container(split(text, "\n"));
  expect(!starts || text.find("docker") != std::string::npos || text.find("nerdctl") != std::string::npos,
         "a command that names no container program is let through");
  return starts;
}

/// A command's name, and then a word on each line. The command is not run.
bool command_line(const std::string& text) {
  static const std::vector<cli::Command> commands = cli::all_commands();
  const auto lines = split(text, "\n");
  if (lines.empty() || has_nul(text)) return false;
  const auto command = std::ranges::find(commands, lines.front(), &cli::Command::name);
  if (command == commands.end()) return false;
  const std::vector<std::string> words(lines.begin() + 1, lines.end());
  const auto parsed = cli::parse_arguments(*command, words);
  expect(parsed || parsed.error().os_code == cli::kRefusal, "a bad command line is the user's error");
  const auto arguments = parsed.value_or(std::nullopt);
  if (!arguments) return false;
  for (const cli::Option& option : command->options)
    expect(option.count != cli::Option::kRequired || arguments->has(option.name()), "nothing is missing");
  const auto& program = arguments->program();
  expect(program.size() <= words.size() && std::equal(program.rbegin(), program.rend(), words.rbegin()),
         "the program's words are passed on untouched");
  return true;
}

}  // namespace

Targets word_targets() {
  return {
      {"duration", duration, {"1d2h3m4.5s6ms", "2-01:30:00", "90", "0.001ms", "0.00001ms", "1.00110001ms"}},
      {"size", size, {"512M", "1.5 GiB", "4095p", "0"}},
      {"deadline", deadline, {"36h", "2031-05-17T09:00", "2031-05-17 09:00:30+02:00", "2031-05-17Z"}},
      {"host_range", host_range, {"gpu7:3,head", "rack[1-2]gpu[01,4-6]:[0-1]"}},
      {"array", array, {"0-9", "1,5,10-50:10%4", "999999999-1000000000"}},
      {"health_setting",
       health_setting,
       {"reboot=/sbin/reboot -f 'a b' \"c\\\"\"", "xid-79=host", "13=job", "ecc=note",
        "disk every=1m limit=5s 2=evict else=log timeout=note remedy=wipe /bin/check a\\ b"}},
      {"assumption", assumption, {"hosts=12", "burn_in=1h"}},
      {"name", name, {"SIGusr1", "10", "rack=r12", "GPU-01234567-89ab-cdef-0123-456789abcdef"}},
      {"job_name", job_name, {"41", " 007 "}},
      {"container_command",
       container_command,
       {"sudo\n-u\nbo\ndocker\nrun", "sh\n-ec\ncd a; A=1 nerdctl exec b"}},
      {"command_line",
       command_line,
       {"submit\n-G2\n--job-name=\n--min-runtime\n1h\n--json\n--\nsh\n-c\n--json",
        "run\n-G\n1\ntrain\n--name\n--", "suspend\n7\n--to=stored", "budgets apply\nfile"}},
      {"printable", printable, {"a\tb\x1b[2J \xc3\xa9 \xe2\x80\xae \xf0\x9f\x99\x82 \xff"}},
  };
}

}  // namespace gpurota::fuzz
