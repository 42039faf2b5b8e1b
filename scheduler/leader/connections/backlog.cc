#include "scheduler/leader/connections/backlog.h"

#include "proto/framing.h"

namespace gpurota::leader {
namespace {

constexpr size_t kBacklogOfAnswers = size_t{32} << 20;
constexpr size_t kSmallAnswer = size_t{64} << 10;

}  // namespace

std::optional<proto::LeaderMessage> stand_in_for(const proto::LeaderMessage& message, size_t unsent) {
  if (!message.has_response()) return std::nullopt;
  const size_t size = message.ByteSizeLong();
  const bool never_fits = size > proto::kMaxFrame;
  if (!never_fits && (size <= kSmallAnswer || unsent <= kBacklogOfAnswers)) return std::nullopt;
  proto::LeaderMessage stand_in;
  stand_in.set_epoch(message.epoch());
  stand_in.mutable_response()->set_ticket(message.response().ticket());
  proto::Failure& failure = *stand_in.mutable_response()->mutable_response()->mutable_failure();
  failure.set_kind(never_fits ? proto::Failure::INTERNAL : proto::Failure::UNAVAILABLE);
  failure.set_message(never_fits ? "the leader's answer is too large to be sent"
                                 : "the leader has too much to send to this host");
  return stand_in;
}

}  // namespace gpurota::leader
