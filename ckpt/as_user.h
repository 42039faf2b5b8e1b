// Acting with a job owner's rights instead of root's.
#pragma once

#include <functional>

#include "base/result.h"
#include "proto/job.pb.h"

namespace gpurota::ckpt {

/// Runs `action` with the user's effective ids and groups. Only for a process with one thread.
Result<> as_user(const proto::User& user, const std::function<Result<>()>& action);

/// Gives this process an empty session keyring. systemd and PAM give the agent one, and every process that
/// inherits it may use all the keys in it, whatever its uid. CRIU does not carry keyrings.
void leave_session_keyring();

/// Takes on the user's ids and groups for good.
Result<> become_user(const proto::User& user);

}  // namespace gpurota::ckpt
