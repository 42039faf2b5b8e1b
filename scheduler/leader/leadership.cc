#include "scheduler/leader/leadership.h"

#include "base/log.h"
#include "scheduler/leader/connections/enrolments.h"
#include "scheduler/leader/ledger/ledger_source.h"

namespace gpurota::leader {
namespace {

/// Also lets a standby go first, in case the fault is this leader's own.
constexpr Seconds kRetryAfter{1};

}  // namespace

Leadership::Leadership(EventLoop& loop, const Config& config)
    : loop_(loop), config_(config), server_(loop, config, [this](const Error& why) { step_down(why); }) {}

Result<> Leadership::start() {
  if (config_.postgres.empty()) return lead(nullptr);
  TRY(check_file_has_moved(config_));
  TRY(check_postgres_options(postgres_options(config_)));
  if (const auto authority = read_authority(config_); !authority && !config_.listen.empty())
    log::warn("no host could join if this leader were elected: {}", authority.error().message);
  stand_by();
  return {};
}

Result<> Leadership::finish() {
  server_.save();
  return fatal_ ? Result<>(*fatal_) : Result<>();
}

Result<> Leadership::lead(std::unique_ptr<Postgres> session) {
  return server_.start(TRY(open_service(config_, std::move(session))));
}

void Leadership::stand_by() {
  const auto on_elected = [this](std::unique_ptr<Postgres> session) {
    log::info("elected to lead {}", session->name());
    if (const auto led = lead(std::move(session)); !led) step_down(led.error());
  };
  const auto on_deposed = [this](const Error& why) { step_down(why.within("deposed")); };
  election_.emplace(loop_, postgres_options(config_), config_.takeover_after,
                    Election::Handlers{on_elected, on_deposed});
}

void Leadership::step_down(const Error& why) {
  server_.stop();
  election_.reset();
  // Trying again cannot mend a ledger that this release does not read, and would keep out a leader that does.
  if (why.os_code == ENOTSUP) {
    fatal_ = why;
    return loop_.stop();
  }
  const bool is_shared = !config_.postgres.empty();
  log::error("{}; {}", why.message, is_shared ? "becoming a standby" : "starting again from what it holds");
  retry_ = loop_.after(kRetryAfter, [this, is_shared] {
    if (is_shared) return stand_by();
    if (const auto led = lead(nullptr); !led) step_down(led.error());
  });
}

}  // namespace gpurota::leader
