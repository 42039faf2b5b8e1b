#include "agent/cluster/user_names.h"

#include <grp.h>
#include <pwd.h>

#include <array>
#include <memory>
#include <set>

namespace gpurota::agent {

proto::User with_names(proto::User user) {
  const auto room = std::make_unique_for_overwrite<std::array<char, size_t{1} << 20>>();
  auto& text = *room;
  passwd account{};
  passwd* known = nullptr;
  ::getpwuid_r(user.uid(), &account, text.data(), text.size(), &known);
  user.set_name(known != nullptr ? known->pw_name : std::to_string(user.uid()));
  std::set<gid_t> groups(user.groups().begin(), user.groups().end());
  groups.insert(user.gid());
  for (const gid_t gid : groups) {
    group entry{};
    group* named = nullptr;
    ::getgrgid_r(gid, &entry, text.data(), text.size(), &named);
    user.add_group_names(named != nullptr ? named->gr_name : std::to_string(gid));
  }
  return user;
}

}  // namespace gpurota::agent
