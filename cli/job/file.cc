#include "cli/job/file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "base/files.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/toml_text.h"
#include "cli/job/checks.h"
#include "cli/job/spec.h"
#include "proto/replicas.h"

namespace gpurota::cli {

namespace {

constexpr int64_t kVersion = 1;
constexpr size_t kLargestFile = size_t{1} << 20;

/// A table's entries, by their keys in the usual spelling.
using Entries = std::map<std::string, const toml::node*, std::less<>>;

std::string plain(std::string_view key) {
  std::string name = lower_case(trim(key));
  std::replace(name.begin(), name.end(), '-', '_');
  if (name == "job_name") return "name";
  if (name == "cpus_per_task") return "cpus";
  return name == "nodelist" ? "host" : name;
}

std::string key_of(const Option& option) { return plain(option.name().substr(2)); }

bool is_for_the_whole(std::string_view key) {
  return contains<std::string_view>(
      {"version", "groups", "account", "min_runtime", "priority", "deadline", "same", "after"}, key);
}

/// A value as it would be typed after a flag.
Result<std::string> word_of(const toml::node& node) {
  if (const auto* text = node.as_string()) {
    if (text->get().find('\0') != std::string::npos) return fail("it has a NUL character");
    return text->get();
  }
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* truth = node.as_boolean()) return std::string(truth->get() ? "true" : "false");
  if (node.is_array() || node.is_table()) return fail("it must be one value");
  std::ostringstream moment;
  node.visit([&](const auto& value) { moment << value; });
  return moment.str();
}

/// A list as it would be typed after a flag.
Result<std::string> words_of(const toml::node& node) {
  if (!node.is_array()) return word_of(node);
  std::vector<std::string> words;
  for (const toml::node& word : *node.as_array()) words.push_back(TRY(word_of(word)));
  return join(words, ",");
}

Result<bool> truth_of(const std::string& word) {
  const std::string lower = lower_case(word);
  if (lower != "true" && lower != "false") return fail("{} is neither true nor false", in_quotes(word));
  return lower == "true";
}

Result<std::vector<std::string>> command_of(const toml::node& node) {
  if (node.is_string()) {
    const std::string line = TRY(word_of(node));
    if (trim(line).empty()) return fail("it is empty");
    return std::vector<std::string>{"/bin/sh", "-c", line};
  }
  if (!node.is_array() || node.as_array()->empty())
    return fail(R"(write a list of words, as in ["python", "train.py"], or one string for the shell)");
  std::vector<std::string> words;
  for (const toml::node& word : *node.as_array()) words.push_back(TRY(word_of(word)));
  return words;
}

class Reader {
 public:
  Reader(const std::string& path, const Arguments& flags) : flags_(flags) {
    file_.path = path;
    for (const Option& option : job_options()) {
      no_options_[std::string(option.name())];
      if (key_of(option) != "pty" && key_of(option) != "idle") keys_.push_back(key_of(option));
    }
  }

  Result<JobFile> read(const toml::table& root) {
    // The version comes first: a later file may well have keys that are unknown here.
    for (const auto& [key, node] : root) {
      if (plain(key.str()) == "version") TRY(check_version(node));
    }
    top_ = TRY(entries_of(root));
    const std::string_view base = base_name(file_.path);
    if (base != "-") file_.request.set_name(std::string(base.substr(0, base.rfind(".toml"))));
    if (top_.contains("name")) file_.request.set_name(TRY(word(top_, "name")));
    if (const auto name = flags_.text("--job-name")) file_.request.set_name(*name);
    if (top_.contains("groups")) {
      TRY(read_groups(*top_.at("groups")));
    } else if (top_.contains("command")) {
      TRY(read_group("main", *top_.at("command"), {}));
    }
    if (file_.request.groups().empty())
      return refuse("{}:1: there are no groups; add one, such as [groups.train] with a command", file_.path);
    return file_;
  }

 private:
  [[nodiscard]] Error at(const toml::node& node, std::string_view cause) const {
    return refuse("{}:{}: {}", file_.path, std::max(node.source().begin.line, 1U), cause);
  }

  template <class T>
  Result<T> located(const Entries& entries, std::string_view key, Result<T> result) const {
    if (result) return result;
    return at(*entries.find(key)->second, fmt::format("{}: {}", key, result.error().message));
  }

  [[nodiscard]] Result<std::string> word(const Entries& entries, std::string_view key) const {
    const toml::node& node = *entries.find(key)->second;
    return located(entries, key, key == "after" ? words_of(node) : word_of(node));
  }

  [[nodiscard]] Result<> check_version(const toml::node& node) const {
    const auto version = node.value_exact<int64_t>();
    if (version == kVersion) return {};
    if (version < kVersion) return at(node, fmt::format("version must be the number {}", kVersion));
    return at(node, fmt::format("the file has version {}, from a later release; this one reads version {}",
                                *version, kVersion));
  }

  [[nodiscard]] Result<Entries> entries_of(const toml::table& table) const {
    Entries entries;
    for (const auto& [written, node] : table) {
      const std::string key = plain(written.str());
      if (!contains(keys_, key)) {
        return at(node, fmt::format("unknown key {}; the nearest is '{}'{}", in_quotes(written.str()),
                                    nearest(key, keys_),
                                    node.is_table() ? ", and a group is written [groups.NAME]" : ""));
      }
      if (!entries.emplace(key, &node).second) return at(node, key + " is given twice");
    }
    return entries;
  }

  Result<> read_groups(const toml::node& groups) {
    std::vector<std::pair<std::string, const toml::node*>> found;
    if (const toml::table* by_name = groups.as_table()) {
      for (const auto& [name, node] : *by_name) found.emplace_back(trim(name.str()), &node);
    } else if (const toml::array* list = groups.as_array()) {
      for (const toml::node& node : *list) found.emplace_back("", &node);
    } else {
      return at(groups, "a group is written [groups.NAME], with its keys below");
    }
    std::sort(found.begin(), found.end(), [](const auto& a, const auto& b) {
      return a.second->source().begin < b.second->source().begin;
    });
    for (auto& [name, node] : found) {
      if (!node->is_table()) return at(*node, "a group is written [groups.NAME], with its keys below");
      const Entries own = TRY(entries_of(*node->as_table()));
      if (own.contains("name") && !name.empty())
        return at(*own.at("name"), "a group is named by its heading; the job's name goes at the top");
      if (own.contains("name")) name = TRY(word(own, "name"));
      if (name.empty()) return at(*node, "this group has no name");
      TRY(read_group(name, *node, own));
    }
    return {};
  }

  /// Each is tried by itself, so that a mistake has one line.
  [[nodiscard]] Result<Arguments> options_in(const Entries& entries) const {
    Arguments::Values all = no_options_;
    for (const Option& option : job_options()) {
      const std::string flag(option.name());
      const std::string key = key_of(option);
      all[flag] = flags_.all(flag);
      if (!entries.contains(key)) continue;
      const std::string value = TRY(word(entries, key));
      if (option.value.empty() && !TRY(located(entries, key, truth_of(value)))) continue;
      Arguments::Values one = no_options_;
      one[flag] = {value};
      proto::JobSpec unused;
      if (const auto valid = read_job_options({one, {}}, unused); !valid) {
        const std::string& why = valid.error().message;
        return at(*entries.at(key), why.starts_with(flag) ? key + why.substr(flag.size()) : why);
      }
      if (!flags_.has(flag)) all[flag] = {value};
    }
    return Arguments(all, {});
  }

  Result<> add_environment(const Entries& entries, proto::JobSpec& spec) const {
    if (!entries.contains("env")) return {};
    const toml::node& variables = *entries.at("env");
    if (!variables.is_table()) return at(variables, R"(env is a table, as in env = { NCCL_DEBUG = "INFO" })");
    for (const auto& [name, node] : *variables.as_table()) {
      if (name.str().empty() ||
          name.str().find_first_of(std::string_view("=\0", 2)) != std::string_view::npos)
        return at(node, in_quotes(name.str()) + " cannot be the name of a variable");
      const auto value = word_of(node);
      if (!value) return at(node, fmt::format("{}: {}", name.str(), value.error().message));
      const std::string start = std::string(name.str()) + "=";
      auto& all = *spec.mutable_environment();
      all.erase(
          std::remove_if(all.begin(), all.end(), [&](const auto& old) { return old.starts_with(start); }),
          all.end());
      spec.add_environment(start + *value);
    }
    return {};
  }

  Result<> read_gpu_type(const Entries& entries, proto::JobSpec& spec) const {
    if (!entries.contains("gpu_type")) return {};
    const std::string type = lower_case(trim(TRY(word(entries, "gpu_type"))));
    if (spec.gpu_type().empty()) spec.set_gpu_type(type);
    if (spec.gpu_type() == type || flags_.has("--gpus")) return {};
    return at(*entries.at("gpu_type"), "gpu_type differs from the type in gpus; give it in one place");
  }

  Result<> read_group(const std::string& name, const toml::node& heading, const Entries& own) {
    for (const auto& [key, node] : own) {
      if (is_for_the_whole(key))
        return at(*node, key + " holds for the whole job; move it to the top of the file, above the groups");
    }
    Entries entries = own;
    entries.insert(top_.begin(), top_.end());
    if (!entries.contains("command"))
      return at(heading, fmt::format("group {} has no command", in_quotes(name)));
    if (!file_.lines.emplace(name, heading.source().begin.line).second)
      return at(heading, fmt::format("there is already a group {}", in_quotes(name)));
    proto::SubmitGroups::Group& group = *file_.request.add_groups();
    group.set_name(name);
    group.set_replicas(1);
    if (entries.contains("replicas")) {
      group.set_replicas(parse_number<uint32_t>(trim(TRY(word(entries, "replicas")))).value_or(0));
      if (group.replicas() < 1 || group.replicas() > proto::kMostReplicas) {
        return at(*entries.at("replicas"),
                  fmt::format("replicas must be a whole number from 1 to {}", proto::kMostReplicas));
      }
    }

    proto::JobSpec& spec = *group.mutable_spec() =
        TRY(spec_for(TRY(located(entries, "command", command_of(*entries.at("command"))))));
    spec.clear_output();
    TRY(read_job_options(TRY(options_in(entries)), spec));
    TRY(read_gpu_type(entries, spec));
    TRY(add_environment(top_, spec));
    TRY(add_environment(own, spec));
    TRY(located(entries, "command", check_program(spec)));
    if (entries.contains("output") && !flags_.has("--output"))
      return located(entries, "output", check_log(spec.output()));
    return check_log(flags_.text("--output").value_or("gpurota-%j.%g.%r.out"));
  }

  const Arguments& flags_;
  Arguments::Values no_options_;
  std::vector<std::string> keys_{"version", "groups", "command", "replicas", "gpu_type", "env"};
  Entries top_;
  JobFile file_;
};

}  // namespace

Error JobFile::locate(const Error& refusal) const {
  if (refusal.os_code != kRefusal) return refusal;
  for (const auto& [name, line] : lines) {
    if (refusal.message.starts_with("group " + in_quotes(name)))
      return refuse("{}:{}: {}", path, line, refusal.message);
  }
  return refuse("{}: {}", path, refusal.message);
}

Result<JobFile> parse_job_file(std::string_view text, const std::string& path, const Arguments& flags) {
  TRY(or_refuse(check_toml_text(text, path)));
  try {
    return Reader(path, flags).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    return refuse("{}:{}: not valid TOML: {}", path, error.source().begin.line, error.description());
  }
}

Result<JobFile> read_job_file(const std::string& path, const Arguments& flags) {
  return parse_job_file(TRY(or_refuse(read_file(path == "-" ? "/dev/stdin" : path, kLargestFile))), path,
                        flags);
}

}  // namespace gpurota::cli
