#include "cli/job/checks.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/process.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/command.h"

namespace gpurota::cli {

Result<> check_program(const proto::JobSpec& spec) {
  const auto& argv = spec.argv();
  if (starts_docker_container({argv.begin(), argv.end()})) {
    return refuse(
        "`docker run` starts its container outside the job, where it cannot be confined or suspended; "
        "use Apptainer (apptainer exec --nv docker://IMAGE ...) or Enroot");
  }
  const std::string& name = argv[0];
  const std::vector<std::string> environment(spec.environment().begin(), spec.environment().end());
  if (find_program(name, get_variable(environment, "PATH").value_or("/bin:/usr/bin"))) return {};
  const bool is_path = name.find('/') != std::string::npos;
  struct stat status {};
  if (::stat(name.c_str(), &status) != 0) {
    if (is_path) return refuse("{}", fail_errno("cannot run {}", name).message);
    return refuse("cannot run '{}': command not found in PATH", name);
  }
  if (!is_path)
    return refuse("cannot run '{0}': command not found in PATH; for the file here, write ./{0}", name);
  if (S_ISDIR(status.st_mode)) return refuse("cannot run {}: it is a directory", name);
  return refuse("cannot run {}: it is not executable; chmod +x it, or name its interpreter first", name);
}

Result<> check_log(const std::string& pattern) {
  const auto unusable = [&](std::string_view why) {
    return refuse("cannot write the log {}: {}; choose another with -o", pattern, why);
  };
  if (pattern == "/dev/null") return {};
  if (pattern.empty()) return refuse("--output: the name is empty; use /dev/null for no log");
  struct stat status {};
  if (pattern.find('%') == std::string::npos && ::lstat(pattern.c_str(), &status) == 0) {
    // /dev/stdout may be a file here, but it means something else in the job.
    const bool own_stream = pattern.starts_with("/dev/std") || pattern.starts_with("/dev/fd/");
    const bool exists = ::stat(pattern.c_str(), &status) == 0;
    if (own_stream || (exists && !S_ISREG(status.st_mode))) return unusable("it is not a regular file");
    if (exists && ::access(pattern.c_str(), W_OK) != 0) return unusable(std::strerror(errno));
    return {};
  }
  // A directory whose name has yet to be filled in can be checked only when the job starts.
  const std::string directory = parent_of(pattern);
  if (directory.find('%') != std::string::npos) return {};
  if (::access((directory + "/.").c_str(), W_OK | X_OK) == 0) return {};
  const std::string why = std::strerror(errno);
  return unusable(absolute_path(directory).value_or(directory) + ": " + why);
}

bool starts_docker_container(const std::vector<std::string_view>& argv) {
  for (auto word = argv.begin(); word != argv.end(); ++word) {
    const std::string_view program = base_name(*word);
    if (contains<std::string_view>({"docker", "nvidia-docker", "docker-compose", "nerdctl"}, program)) {
      return std::any_of(word + 1, argv.end(), [](std::string_view verb) {
        return contains<std::string_view>({"run", "exec", "start", "up"}, verb);
      });
    }
    if (contains<std::string_view>({"sh", "bash", "dash", "zsh"}, program) && argv.end() - word > 2 &&
        word[1].starts_with('-') && word[1].ends_with('c')) {
      const auto commands = split(word[2], ";&|\n");
      return std::any_of(commands.begin(), commands.end(),
                         [](std::string_view line) { return starts_docker_container(split(line, " \t")); });
    }
    // Only a wrapper, its options and assignments can stand before the program that really runs.
    const bool is_option =
        word->find_first_of("-0123456789") == 0 || word->find('=') != std::string::npos ||
        (word != argv.begin() && contains<std::string_view>({"-u", "-g", "-s", "-C"}, word[-1]));
    if (!is_option &&
        !contains<std::string_view>({"sudo", "env", "exec", "nice", "nohup", "time", "timeout"}, program))
      break;
  }
  return false;
}

}  // namespace gpurota::cli
