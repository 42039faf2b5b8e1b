// How a setback crosses from a supervisor to the agent, and from a new init to its supervisor.
#pragma once

#include "ckpt/setback.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

inline proto::SupervisorReply reply_of(const ckpt::Attempt& setback) {
  proto::SupervisorReply reply;
  if (!setback) return reply;
  reply.set_error(setback->message);
  reply.set_lost(setback->kind == ckpt::Setback::Kind::kLost);
  reply.set_wrong_host(setback->wrong_host);
  reply.set_needs_owner(setback->kind == ckpt::Setback::Kind::kLasting);
  reply.set_image_damaged(setback->image_damaged);
  reply.set_outgrown(setback->image_outgrown);
  return reply;
}

inline ckpt::Attempt setback_in(const proto::SupervisorReply& reply) {
  using ckpt::Setback;
  if (reply.error().empty()) return {};
  if (reply.image_damaged()) return Setback::damaged(reply.error());
  if (reply.wrong_host()) return Setback::misfit(reply.error());
  if (reply.outgrown()) return Setback::outgrown(reply.error());
  if (reply.lost()) return Setback(Setback::Kind::kLost, reply.error());
  return Setback(reply.needs_owner() ? Setback::Kind::kLasting : Setback::Kind::kPassing, reply.error());
}

}  // namespace gpurota::agent
