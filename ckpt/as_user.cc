#include "ckpt/as_user.h"

#include <grp.h>
#include <linux/keyctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace gpurota::ckpt {

namespace {

/// Without root, the agent runs only its own user's jobs, and so has nobody else to become.
Result<bool> must_switch(const proto::User& user) {
  if (::geteuid() == 0) return true;
  if (::geteuid() == user.uid()) return false;
  return fail("the agent is not root, so it cannot act as uid {}", user.uid());
}

std::vector<gid_t> own_groups() {
  std::vector<gid_t> groups(std::max(::getgroups(0, nullptr), 0));
  groups.resize(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  return groups;
}

/// Root in a user namespace may be unable to call setgroups at all, so it is called only for a change.
bool set_groups(const std::vector<gid_t>& groups) {
  return groups == own_groups() || ::setgroups(groups.size(), groups.data()) == 0;
}

bool set_groups(const proto::User& user) { return set_groups({user.groups().begin(), user.groups().end()}); }

}  // namespace

Result<> as_user(const proto::User& user, const std::function<Result<>()>& action) {
  if (!TRY(must_switch(user))) return action();
  const gid_t gid = ::getegid();
  const std::vector<gid_t> groups = own_groups();
  const bool switched = set_groups(user) && ::setegid(user.gid()) == 0 && ::seteuid(user.uid()) == 0;
  Result<> result = switched ? action() : fail_errno("cannot act as uid {}", user.uid());
  if (::seteuid(0) != 0 || ::setegid(gid) != 0 || !set_groups(groups)) std::abort();
  return result;
}

// Where a filter or the kernel refuses this, it refuses the job every use of keys too.
void leave_session_keyring() { ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr); }

Result<> become_user(const proto::User& user) {
  if (!TRY(must_switch(user))) return {};
  // While still root, so that it does not count against the user's small quota of keys.
  leave_session_keyring();
  if (!set_groups(user) || ::setgid(user.gid()) != 0 || ::setuid(user.uid()) != 0) {
    return fail_errno("cannot become uid {}", user.uid());
  }
  return {};
}

}  // namespace gpurota::ckpt
