#include "cli/selftest/loopback.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/fd.h"

namespace gpurota::cli::selftest {

namespace {

/// The socket is made anew each time, since it belongs to the namespace in which it was made.
bool control(unsigned long operation, ifreq& interface) {
  const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::ioctl(socket.get(), operation, &interface) == 0;
}

}  // namespace

bool use_private_loopback_if_needed() {
  ifreq loopback{};
  std::strncpy(loopback.ifr_name, "lo", IFNAMSIZ);
  if (!control(SIOCGIFFLAGS, loopback) || (loopback.ifr_flags & IFF_UP) != 0) return false;
  loopback.ifr_flags |= IFF_UP;
  return ::unshare(CLONE_NEWNET) == 0 && control(SIOCSIFFLAGS, loopback);
}

}  // namespace gpurota::cli::selftest
