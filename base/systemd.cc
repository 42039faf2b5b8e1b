#include "base/systemd.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <syslog.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>
// Every entry would otherwise name this file as its source.
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>

#include "base/log_sink.h"
#include "base/ranges.h"

namespace gpurota::systemd {

namespace {

/// A feed can then be late by twice the interval, as behind a slow disk.
constexpr int kFeedsPerTimeout = 3;
/// Of each kind, for one line.
constexpr size_t kMostSubjects = 16;

struct Libsystemd {
  decltype(&::sd_journal_sendv) journal_sendv;
  decltype(&::sd_notify) notify;
  decltype(&::sd_watchdog_enabled) watchdog_enabled;
};

/// Null if it cannot be loaded. Only a daemon that systemd has started asks, so the bundle need not carry it.
const Libsystemd* libsystemd() {
  static const auto loaded = []() -> std::optional<Libsystemd> {
    void* library = ::dlopen("libsystemd.so.0", RTLD_NOW);
    const auto find = [library]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(::dlsym(library, name));
      return function != nullptr;
    };
    Libsystemd found{};
    if (library != nullptr && find(found.journal_sendv, "sd_journal_sendv") &&
        find(found.notify, "sd_notify") && find(found.watchdog_enabled, "sd_watchdog_enabled"))
      return found;
    log::warn("cannot load libsystemd: {}; install the package libsystemd0", ::dlerror());
    return std::nullopt;
  }();
  return loaded ? &*loaded : nullptr;
}

/// The variable alone proves nothing: it is inherited by programs whose output is then redirected.
bool stderr_is_the_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

/// Adds `field` and the rest of each word in `line` that is `lead` followed by some of `letters`.
void add_subjects(std::string_view line, std::string_view lead, std::string_view letters,
                  std::string_view field, std::vector<std::string>& fields) {
  const size_t most = fields.size() + kMostSubjects;
  for (size_t at = line.find(lead); at != std::string_view::npos && fields.size() < most;
       at = line.find(lead, at + 1)) {
    const size_t start = at + lead.size();
    const size_t end = std::min(line.find_first_not_of(letters, start), line.size());
    if (end == start || (at > 0 && is_alphanumeric(line[at - 1])) ||
        (end < line.size() && is_alphanumeric(line[end]))) {
      continue;
    }
    std::string entry = fmt::format("{}{}", field, line.substr(start, end - start));
    if (!contains(fields, entry)) fields.push_back(std::move(entry));
  }
}

bool send_to_journal(log::Level level, std::string_view line) {
  std::vector<std::string> fields = journal_fields(level, line);
  std::vector<iovec> pieces;
  pieces.reserve(fields.size());
  for (std::string& field : fields) pieces.push_back({field.data(), field.size()});
  return libsystemd()->journal_sendv(pieces.data(), static_cast<int>(pieces.size())) == 0;
}

class Watchdog {
 public:
  Watchdog(EventLoop& loop, Seconds interval) : loop_(loop), interval_(interval) { feed(); }

 private:
  void feed() {
    libsystemd()->notify(0, "WATCHDOG=1");
    timer_ = loop_.after(interval_, [this] { feed(); });
  }

  EventLoop& loop_;
  Seconds interval_;
  Subscription timer_;
};

}  // namespace

void set_up_log(const std::string& program) {
  log::set_up(program);
  if (stderr_is_the_journal() && libsystemd() != nullptr) log::set_sink(send_to_journal);
}

std::vector<std::string> journal_fields(log::Level level, std::string_view line) {
  constexpr std::array kPriorities{LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};
  std::vector<std::string> fields{fmt::format("MESSAGE={}", line),
                                  fmt::format("PRIORITY={}", kPriorities.at(static_cast<size_t>(level)))};
  add_subjects(line, "job ", "0123456789", "GPUROTA_JOB=", fields);
  add_subjects(line, "GPU-", "0123456789abcdef-", "GPUROTA_GPU=GPU-", fields);
  return fields;
}

Subscription announce_ready(EventLoop& loop) {
  if (std::getenv("NOTIFY_SOCKET") == nullptr || libsystemd() == nullptr) return nullptr;
  libsystemd()->notify(0, "READY=1");
  uint64_t timeout = 0;
  if (libsystemd()->watchdog_enabled(0, &timeout) <= 0) return nullptr;
  return std::make_shared<Watchdog>(loop, Seconds(std::chrono::microseconds(timeout)) / kFeedsPerTimeout);
}

}  // namespace gpurota::systemd
