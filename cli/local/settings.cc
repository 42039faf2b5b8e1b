#include "cli/local/settings.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/nvidia/nvml.h"
#include "base/process.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/output.h"
#include "proto/labels.h"

namespace gpurota::cli {

namespace {

// The file is a heading with the version, then a line for each value: the option's name, a space, the value.
constexpr std::string_view kHeading = "gpurota-settings ";
constexpr int kVersion = 1;

constexpr int kMostHosts = 256;
constexpr int kMostGpus = 64;
constexpr int kSimulatedGpus = 2;
constexpr Bytes kSimulatedMemory = gibibytes(4);

/// The options that would give `settings`.
Arguments::Values as_options(const Settings& settings) {
  const auto only_if = [](bool set, std::string value) {
    return set ? std::vector{std::move(value)} : std::vector<std::string>();
  };
  return {{"--simulated", only_if(settings.simulated, "yes")},
          {"--hosts", {std::to_string(settings.hosts)}},
          {"--gpus", only_if(settings.gpus != 0, std::to_string(settings.gpus))},
          {"--gpu-memory", only_if(settings.simulated, fmt::format("{}B", settings.gpu_memory.count))},
          {"--budgets", only_if(!settings.budgets.empty(), settings.budgets)},
          {"--no-shared-tier", only_if(!settings.shared_tier, "yes")},
          {"--gpu", settings.gpu_uuids},
          {"--label", settings.labels},
          {"--leader-option", settings.leader_options},
          {"--agent-option", settings.agent_options},
          {"--simgpu-option", settings.simgpu_options}};
}

/// `settings` with whatever the arguments give.
Result<Settings> overlay(Settings settings, const Arguments& arguments) {
  settings.simulated = settings.simulated || arguments.has("--simulated");
  settings.hosts =
      static_cast<int>(TRY(arguments.integer("--hosts", 1, kMostHosts)).value_or(settings.hosts));
  settings.gpus = static_cast<int>(TRY(arguments.integer("--gpus", 1, kMostGpus)).value_or(settings.gpus));
  settings.gpu_memory = TRY(arguments.size("--gpu-memory")).value_or(settings.gpu_memory);
  if (const auto file = arguments.text("--budgets")) settings.budgets = TRY(or_refuse(absolute_path(*file)));
  settings.shared_tier = settings.shared_tier && !arguments.has("--no-shared-tier");
  if (arguments.has("--gpu")) settings.gpu_uuids = arguments.all("--gpu");
  if (arguments.has("--label")) settings.labels = arguments.all("--label");
  if (arguments.has("--leader-option")) settings.leader_options = arguments.all("--leader-option");
  if (arguments.has("--agent-option")) settings.agent_options = arguments.all("--agent-option");
  if (arguments.has("--simgpu-option")) settings.simgpu_options = arguments.all("--simgpu-option");
  return settings;
}

/// Several agents on one machine must never be given the same GPU.
Result<> divide_real_gpus(Settings& settings) {
  const auto nvml = Nvml::load();
  if (!nvml)
    return refuse("no NVIDIA driver: {}; to try gpurota without one, add --simulated", nvml.error().message);
  std::vector<std::string> present;
  for (const Nvml::Gpu& gpu : TRY(nvml->gpus())) present.push_back(gpu.uuid);
  std::set<std::string> seen;
  for (const std::string& uuid : settings.gpu_uuids) {
    if (!contains(present, uuid) || !seen.insert(uuid).second) {
      return refuse("--gpu: {} is not a GPU of this machine, or is named twice", uuid);
    }
  }
  const bool named = !settings.gpu_uuids.empty();
  if (named) present = settings.gpu_uuids;
  const size_t each =
      settings.gpus != 0 ? settings.gpus : std::max<size_t>(present.size() / settings.hosts, 1);
  const size_t needed = each * settings.hosts;
  if (needed > present.size() || (named && needed != present.size())) {
    return refuse("{} with {} each cannot be made from {}", count_of(settings.hosts, "host"),
                  count_of(each, "GPU"), count_of(present.size(), "GPU"));
  }
  present.resize(needed);
  if (settings.hosts > 1) settings.gpu_uuids = present;
  return {};
}

/// NAME=A,B is NAME=A and NAME=B.
std::vector<std::string> spell_out(const std::string& label) {
  const size_t values = label.find('=') + 1;
  std::vector<std::string> words;
  for (size_t from = values, end = 0; end != std::string::npos; from = end + 1) {
    end = label.find(',', from);
    words.push_back(label.substr(0, values) + label.substr(from, end - from));
  }
  return words;
}

Result<> check_labels(const Settings& settings) {
  for (const std::string& label : settings.labels) {
    const std::vector<std::string> words = spell_out(label);
    for (const std::string& word : words) {
      if (const auto parsed = proto::parse_label(word); !parsed)
        return refuse("--label: {}", parsed.error().message);
    }
    if (settings.hosts % words.size() != 0) {
      return refuse("--label: {} cannot be divided equally among the {} values of {}",
                    count_of(settings.hosts, "host"), words.size(), label);
    }
  }
  return {};
}

Result<Settings> new_settings(const Arguments& arguments) {
  const bool simulated = arguments.has("--simulated");
  for (const char* option : {"--gpu-memory", "--simgpu-option"}) {
    if (!simulated && arguments.has(option)) return refuse("{} needs --simulated", option);
  }
  if (simulated && arguments.has("--gpu")) return refuse("--gpu names a real GPU; leave out --simulated");
  Settings settings = TRY(overlay(
      simulated ? Settings{.gpus = kSimulatedGpus, .gpu_memory = kSimulatedMemory} : Settings{}, arguments));
  for (const auto& [name, values] : as_options(settings)) {
    if (join(values, "").find('\n') != std::string::npos) return refuse("{} cannot hold a line break", name);
  }
  TRY(check_labels(settings));
  if (!simulated) TRY(divide_real_gpus(settings));
  return settings;
}

/// Whoever has made the directory beforehand, as anyone can in /tmp, could swap what root keeps there.
Result<> check_owner(const std::string& directory) {
  struct stat status {};
  if (::geteuid() != 0 || ::stat(directory.c_str(), &status) != 0 || status.st_uid == 0 ||
      get_variable(current_environment(), "SUDO_UID") == std::to_string(status.st_uid)) {
    return {};
  }
  return refuse("{} belongs to uid {}, who could then act as root; use another --dir", directory,
                status.st_uid);
}

}  // namespace

std::vector<std::string> labels_of(const Settings& settings, int host) {
  std::vector<std::string> labels;
  for (const std::string& label : settings.labels) {
    const std::vector<std::string> words = spell_out(label);
    labels.push_back(words[host * words.size() / settings.hosts]);
  }
  return labels;
}

std::vector<Option> settings_options() {
  return {
      {"--simulated", "", "simulate the GPUs"},
      {"--hosts", "N", "how many agents to run (default 1)"},
      {"--gpus", "N", "GPUs for each host (default: an equal part of the real ones, or 2 simulated)"},
      {"--gpu-memory", "SIZE", "the memory of each simulated GPU (default 4G)"},
      {"--budgets", "FILE", "the accounts and their shares (default: one account, open to all)"},
      {"--no-shared-tier", "", "keep each image on its host, and no copy in DIR/shared-tier"},
      {"--gpu", "UUID", "use only this real GPU; may be repeated", Option::kRepeated},
      {"--label", "NAME=VALUE[,VALUE...]",
       "label the hosts, which take the values in equal parts; may be repeated", Option::kRepeated},
      {"--leader-option", "WORD", "one more argument for gpurota-leader; may be repeated", Option::kRepeated},
      {"--agent-option", "WORD", "one more argument for gpurota-agent; may be repeated", Option::kRepeated},
      {"--simgpu-option", "WORD", "one more argument for gpurota-simgpu; may be repeated",
       Option::kRepeated}};
}

Result<Settings> choose_settings(const Arguments& arguments, const std::optional<Settings>& saved) {
  if (!saved) return new_settings(arguments);
  const Settings asked = TRY(overlay(*saved, arguments));
  if (asked == *saved) return asked;
  if (asked.budgets != saved->budgets) {
    return refuse("--budgets differs from what this cluster was made with; use `gpurota budgets apply`");
  }
  std::string differing = "--gpu-memory";
  const Arguments::Values before = as_options(*saved);
  for (const auto& [name, values] : as_options(asked)) {
    if (values != before.at(name)) differing = name;
  }
  return refuse("{} differs from what this cluster was made with; leave it out, or use another --dir",
                differing);
}

std::string settings_path(const std::string& directory) { return directory + "/settings"; }

Result<std::optional<Settings>> load_settings(const std::string& directory) {
  const std::string path = settings_path(directory);
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) {
    if (errno != ENOENT && errno != ENOTDIR) return refuse("{}", fail_errno("cannot read {}", path).message);
    TRY(check_owner(directory));
    return std::optional<Settings>();
  }
  if (status.st_uid != ::geteuid()) {
    return refuse("the cluster in {} belongs to uid {}; run this as that user", directory, status.st_uid);
  }
  const std::string text = TRY(or_refuse(read_file(path, size_t{1} << 20)));
  const auto lines = split(text, "\n");
  const auto version =
      text.starts_with(kHeading) ? parse_number<int>(lines.front().substr(kHeading.size())) : std::nullopt;
  if (!version) return refuse("{} was not written by `gpurota up`; use another --dir", path);
  if (*version > kVersion) return refuse("{} was written by a newer gpurota; use that one", path);

  Arguments::Values values = as_options({});
  for (size_t i = 1; i < lines.size(); ++i) {
    const size_t space = lines[i].find(' ');
    const auto option = values.find(lines[i].substr(0, space));
    if (option == values.end() || space == std::string_view::npos) {
      return refuse("{} is damaged at '{}'", path, lines[i]);
    }
    option->second.emplace_back(lines[i].substr(space + 1));
  }
  auto settings = overlay({}, Arguments(std::move(values), {}));
  if (!settings) return settings.error().within(path);
  return std::optional(*std::move(settings));
}

Result<> save_settings(const std::string& directory, const Settings& settings) {
  std::string text = fmt::format("{}{}\n", kHeading, kVersion);
  for (const auto& [name, values] : as_options(settings)) {
    for (const std::string& value : values) text += fmt::format("{} {}\n", name, value);
  }
  return replace_file(settings_path(directory), text, 0644);
}

}  // namespace gpurota::cli
