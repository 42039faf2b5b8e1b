#include "scheduler/leader/connections/backlog.h"

#include <gtest/gtest.h>

#include <string>

#include "proto/framing.h"

namespace gpurota::leader {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

proto::LeaderMessage answer_of(size_t bytes) {
  proto::LeaderMessage message;
  message.set_epoch(3);
  message.mutable_response()->set_ticket(7);
  message.mutable_response()->mutable_response()->mutable_job()->set_reason(std::string(bytes, 'x'));
  return message;
}

TEST(Backlog, OnlyLargeAnswersGiveWayAndTheirClientsAskAgain) {
  EXPECT_FALSE(stand_in_for(answer_of(3 * kMebibyte), 0));
  EXPECT_FALSE(stand_in_for(answer_of(1000), 100 * kMebibyte));
  proto::LeaderMessage order;
  order.mutable_assignment()->set_reason(std::string(3 * kMebibyte, 'x'));
  EXPECT_FALSE(stand_in_for(order, 100 * kMebibyte));
  const auto stand_in = stand_in_for(answer_of(3 * kMebibyte), 100 * kMebibyte).value_or(order);
  EXPECT_EQ(stand_in.epoch(), 3);
  EXPECT_EQ(stand_in.response().ticket(), 7);
  EXPECT_EQ(stand_in.response().response().failure().kind(), proto::Failure::UNAVAILABLE);
}

TEST(Backlog, AnAnswerThatWouldBreakTheLinkBecomesAFailure) {
  const auto stand_in = stand_in_for(answer_of(proto::kMaxFrame), 0).value_or(proto::LeaderMessage());
  EXPECT_EQ(stand_in.response().response().failure().message(),
            "the leader's answer is too large to be sent");
}

}  // namespace
}  // namespace gpurota::leader
