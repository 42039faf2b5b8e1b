// Reading and building TCP connections behind their holders' backs. Both ends are always on this host, so no
// packet leaves it and no firewall rule is needed. All of it takes CAP_NET_ADMIN.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "ckpt/sockets/inet_sockets.h"

namespace gpurota::ckpt {

/// What `socket` has received and not yet handed out. It stays there.
Result<std::string> peek_unread(int socket);

/// All that was written to `writer` and has not been read from `reader`, wherever between them it is now.
/// Their holders must be frozen. The connection is left as it was.
Result<std::string> peek_in_flight(int writer, int reader);

/// Whether it has shut down its writing side, and whether it has all that its peer will ever send.
bool has_finished(int socket);
bool peer_has_finished(int socket);

/// Lets `socket` receive all that a peer on this host has left to send, and waits a moment for that.
bool receive_the_rest(int socket);

/// Whether a connection between the two could be made now. The remains of an earlier one, which the kernel
/// keeps for a minute, are cleared away.
bool claim_connection(const Endpoint& first, const Endpoint& second);

/// Connects two sockets to each other, with no handshake. Port 0 is any free one.
Result<> join_sockets(int first, const Endpoint& first_at, int second, const Endpoint& second_at);

/// Drops whatever connection `socket` has, and makes an ordinary one to a listener on this host.
Result<> redial(int socket, const Endpoint& listener);

/// Queues all of `data` without blocking, and then shuts down the writing side if `finish`.
Result<> resend(int socket, std::string_view data, bool finish);

}  // namespace gpurota::ckpt
