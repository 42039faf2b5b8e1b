#include "cli/help/completion.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>

#include "base/ranges.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/job/queries.h"
#include "cli/output.h"
#include "cli/suggestions.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using Words = std::vector<std::string>;

constexpr unsigned kLongestWaitSeconds = 1;
constexpr Patience kNoRetry{Seconds(0), std::nullopt};

/// The word being typed. `kept` is the `--flag=` before a value.
struct Partial {
  std::string kept;
  std::string typed;

  /// Whether it was offered. A shell inserts it unquoted, so it must mean nothing to one.
  bool offer(std::string_view word, std::string_view description = {}) const {
    if (!word.starts_with(typed) || shell_words({std::string(word)}) != word) return false;
    print(fmt::format("{}{}\t{}\n", kept, word, printable(description)));
    return true;
  }
};

/// One limit covers every way to be slow: to accept, to answer, or to finish an answer.
Result<Client> connect_briefly() {
  std::signal(SIGALRM, [](int) { ::_exit(0); });
  ::alarm(kLongestWaitSeconds);
  return Client::connect();
}

/// The user's own jobs, or everybody's if none of those fits.
Result<> offer_jobs(const Partial& partial) {
  Client client = TRY(connect_briefly());
  const std::vector<proto::JobView> jobs = TRY(list_jobs(client, kNoRetry));
  for (const bool mine : {true, false}) {
    bool offered = false;
    uint64_t array = 0;
    for (const proto::JobView& job : jobs) {
      if (is_mine(job) != mine) continue;
      if (job.spec().has_array()) {
        if (std::exchange(array, job.spec().array().job()) != job.spec().array().job())
          offered |= partial.offer(std::to_string(array), job.spec().name() + " (array)");
        // There may be thousands.
        if (partial.typed.find('_') == std::string::npos) continue;
      }
      offered |= partial.offer(label_of(job),
                               fmt::format("{} ({})", job.spec().name(), proto::name_of(job.state())));
    }
    if (offered) break;
  }
  return {};
}

Result<> offer_hosts(const Partial& partial) {
  const proto::HostList list = TRY(TRY(connect_briefly()).hosts(kNoRetry));
  for (const proto::HostView& host : list.hosts()) partial.offer(host.info().name());
  return {};
}

Result<> offer_accounts(const Partial& partial) {
  proto::Request request;
  request.mutable_share();
  const proto::Response answer = TRY(TRY(connect_briefly()).ask(request, proto::Response::kShares, kNoRetry));
  for (const proto::AccountShare& share : answer.shares().accounts()) partial.offer(share.account());
  return {};
}

/// What a value is called in the help says what it can be. Choices are in lower case: `paused|parked`.
void offer_values(const Option& option, const Partial& partial) {
  const std::string_view kind = option.is_positional() ? option.names : option.value;
  if (kind == "JOB") {
    (void)offer_jobs(partial);
  } else if (kind == "HOST") {
    (void)offer_hosts(partial);
  } else if (kind == "ACCOUNT") {
    (void)offer_accounts(partial);
  } else if (kind == "FILE" || kind == "PATH") {
    print_line(":files");
  } else if (kind == "DIR" || kind == "SCENARIO") {
    print_line(":directories");
  } else if (kind == lower_case(kind)) {
    for (const std::string_view choice : split(kind, "|")) partial.offer(choice);
  }
}

void offer_flags(const Command& command, const Partial& partial) {
  for (const Option& option : command.options) {
    if (option.is_positional()) continue;
    for (const std::string_view name : split(option.names, ",")) {
      if (name.starts_with("--") || name == partial.typed) partial.offer(name, option.help);
    }
  }
  partial.offer("--help", "print the options and examples");
}

/// The option that `flag` names, if it takes a value.
const Option* valued_option(const Command& command, std::string_view flag) {
  const auto found = std::ranges::find_if(command.options, [&](const Option& option) {
    return !option.value.empty() && contains(split(option.names, ","), flag);
  });
  return found == command.options.end() ? nullptr : &*found;
}

/// `before` is the words between the command's name and `typed`.
void offer_arguments(const Command& command, const Words& before, const std::string& typed) {
  size_t positionals = 0;
  bool options_ended = false;
  for (size_t i = 0; i < before.size(); ++i) {
    if (options_ended || !before[i].starts_with('-')) {
      ++positionals;
      options_ended = options_ended || command.takes_program;
    } else if (before[i] == "--") {
      options_ended = true;
    } else if (const Option* option = valued_option(command, before[i]); option && ++i == before.size()) {
      return offer_values(*option, {.typed = typed});
    }
  }
  if (!options_ended && typed.starts_with('-')) {
    const size_t equals = typed.find('=');
    if (equals == std::string::npos) return offer_flags(command, {.typed = typed});
    if (const Option* option = valued_option(command, typed.substr(0, equals)))
      offer_values(*option, {typed.substr(0, equals + 1), typed.substr(equals + 1)});
    return;
  }
  if (command.takes_program) return print_line(positionals == 0 ? ":programs" : ":files");
  for (const Option& option : command.options) {
    if (!option.is_positional()) continue;
    if (option.count == Option::kRepeated || positionals-- == 0)
      return offer_values(option, {.typed = typed});
  }
}

const Command* named(const std::vector<Command>& commands, std::string_view name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  return found == commands.end() ? nullptr : &*found;
}

}  // namespace

void print_completions(Words words) {
  if (words.empty()) words.emplace_back();
  const Partial partial{.typed = words.back()};
  words.pop_back();
  const bool for_help = !words.empty() && words.front() == "help";
  if (for_help) words.erase(words.begin());
  if (words.empty() && partial.typed.starts_with('-')) {
    partial.offer("--help", "list the commands");
    partial.offer("--version", "print the version");
    return;
  }
  const std::vector<Command> commands = all_commands();
  for (const std::string& word : command_words_after(join(words, " "))) {
    const Command* command = named(commands, words.empty() ? word : join(words, " ") + " " + word);
    partial.offer(word, command ? std::string(command->summary) : join(command_words_after(word), ", "));
  }
  if (for_help) return;
  for (ptrdiff_t taken = std::min<ptrdiff_t>(2, std::ssize(words)); taken > 0; --taken) {
    if (const Command* command = named(commands, join(Words(words.begin(), words.begin() + taken), " ")))
      return offer_arguments(*command, Words(words.begin() + taken, words.end()), partial.typed);
  }
}

}  // namespace gpurota::cli
