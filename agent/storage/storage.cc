#include "agent/storage/storage.h"

#include <unistd.h>

#include "agent/jobs/record_files.h"
#include "agent/logic/job_images.h"
#include "agent/storage/local_images.h"
#include "base/log.h"
#include "base/text.h"
#include "base/threads.h"
#include "ckpt/image/image.h"

namespace gpurota::agent {

using proto::Failure;

namespace {

constexpr Seconds kFirstSweep{60};
constexpr Seconds kPrefetchLife{1800};
constexpr Seconds kStopLook{0.05};

}  // namespace

Storage::Storage(EventLoop& loop, const Host& host, Jobs& jobs, Forwarder& leader,
                 std::function<void()> on_stopping)
    : loop_(loop), host_(host), jobs_(jobs), leader_(leader), on_stopping_(std::move(on_stopping)) {
  if (!host.tiers.id().empty()) sweep_all_in(kFirstSweep);
}

Subscription Storage::serve(const proto::Request& request, const proto::User& caller,
                            Forwarder::OnResponse on_response) {
  if (!request.has_shut_down() && !request.has_tend_images()) return nullptr;
  auto held = std::make_shared<Forwarder::OnResponse>(std::move(on_response));
  const Reply reply = held;
  const proto::TendImages& tend = request.tend_images();
  const bool verifies = request.has_tend_images() && tend.action() == proto::TendImages::VERIFY;
  if (!verifies && !caller.is_operator()) {
    answer(reply, failure(Failure::REFUSED, "only an operator may do that"));
  } else if (request.has_shut_down()) {
    shut_down(reply);
  } else if (!verifies && tend.action() != proto::TendImages::PRUNE) {
    answer(reply, failure(Failure::REFUSED, "this host's agent is older than your gpurota command"));
  } else if (std::exchange(verifies ? verifying_ : pruning_, true)) {
    answer(reply, failure(Failure::REFUSED, fmt::format("this host's images are being {}; try again later",
                                                        verifies ? "verified" : "pruned")));
  } else {
    Subscription& asking = verifies ? verify_request_ : prune_request_;
    take_census(tend.job(), asking, [=, this](const Result<ImageCensus>& census) {
      verifies ? verify(tend.job(), caller, census, reply) : prune(tend, census, reply);
    });
  }
  return held;
}

void Storage::answer(const Reply& reply, proto::Response response) {
  loop_.post([reply, response = std::move(response)] {
    if (const auto waiting = reply.lock()) (*waiting)(response);
  });
}

proto::ImageView Storage::view_of(uint64_t job, proto::ImageInfo image, Tier tier) const {
  proto::ImageView view;
  view.set_job(job);
  image.clear_needs();
  image.set_local(tier == Tier::kLocal);
  if (tier == Tier::kLocal) {
    view.set_host(host_.config.name);
    image.clear_tier();
    image.clear_digest();
  }
  *view.mutable_image() = std::move(image);
  return view;
}

proto::Response Storage::listing(proto::ImageList list) {
  proto::Response response;
  *response.mutable_images() = std::move(list);
  return response;
}

void Storage::shut_down(const Reply& reply) {
  if (!jobs_.stopping()) log::info("storing every job, since the host is about to shut down");
  std::erase_if(awaiting_stop_, [](const Reply& other) { return other.expired(); });
  awaiting_stop_.push_back(reply);
  // The leader hears first, so that it does not try to start them here again.
  jobs_.stop_all(on_stopping_);
  await_stop();
}

void Storage::await_stop() {
  const auto left = jobs_.left_after_stop();
  if (!left) {
    stop_timer_ = loop_.after(kStopLook, [this] { await_stop(); });
    return;
  }
  stop_timer_.reset();
  std::vector<std::string> causes;
  for (const uint64_t id : *left) {
    const auto& notices = jobs_.find(id)->notices();
    causes.push_back(fmt::format("job {} stays parked: {}", id,
                                 notices.empty() ? "it could not be stored" : *notices.rbegin()));
  }
  proto::Response response;
  response.mutable_done();
  if (!causes.empty()) response = failure(Failure::REFUSED, join(causes, "; "));
  for (const Reply& reply : std::exchange(awaiting_stop_, {})) answer(reply, response);
}

void Storage::take_census(uint64_t job, Subscription& asking, OnCensus done) {
  ImageCensus census;
  for (const proto::JobRecord* record : jobs_.records()) census.add_record(*record);
  ask_page(job, 0, std::move(census), asking, std::move(done));
}

void Storage::ask_page(uint64_t job, uint64_t after, ImageCensus census, Subscription& asking,
                       OnCensus done) {
  proto::Request request;
  request.set_version(proto::kProtocolVersion);
  request.mutable_list_images()->set_job(job);
  request.mutable_list_images()->set_after(after);
  proto::User agent;
  agent.set_uid(::geteuid());
  agent.set_gid(::getegid());
  agent.set_is_operator(true);
  const auto held = std::make_shared<ImageCensus>(std::move(census));
  asking = leader_.ask(request, agent,
                       [this, job, held, &asking, done = std::move(done)](const proto::Response& response) {
                         // Out of this call, which the next request would end.
                         loop_.post([this, job, held, &asking, done, response] {
                           asking.reset();
                           if (!response.has_images()) return done(Error{response.failure().message()});
                           held->add_page(response.images());
                           if (response.images().next() == 0) return done(std::move(*held));
                           ask_page(job, response.images().next(), std::move(*held), asking, done);
                         });
                       });
}

void Storage::read_ahead(const proto::Upcoming& upcoming) {
  const proto::JobRecord* record = jobs_.find(upcoming.job());
  proto::ImageInfo image;
  if (!upcoming.images().empty()) {
    image = upcoming.images(0);
    image.set_local(false);
  }
  if (record != nullptr && record->status().state() != proto::STATE_STORED) return;
  if (record != nullptr && record->image() >= image.number() && record->image() != 0)
    image = record->images(0).info();
  const bool reachable = image.local() || (is_shared(image) && image.tier() == host_.tiers.id());
  if (!reachable || jobs_.stopping() || std::exchange(reading_ahead_, true)) return;
  run_detached([this, id = upcoming.job(), image] {
    const auto work = [&]() -> Result<> {
      std::string path = directory_of(host_, id).image(image.number());
      if (!image.local()) {
        // A guess must not take the room that a store needs.
        const Bytes size{image.bytes()};
        if (exceeded_quota(host_, std::nullopt, size) ||
            free_space(host_.config.state_directory) < size + size)
          return fail("the disk has too little room");
        path = TRY(host_.tiers.prefetch(id, image));
      }
      // The restore needs as much again for the job itself.
      return ckpt::image::read_ahead(path, {(ckpt::HostMemory::available() - host_.store_below()).count / 2});
    };
    if (const auto read = work(); read) {
      log::info("job {}: image {} has been read ahead", id, image.number());
    } else {
      log::debug("job {}: image {} was not read ahead: {}", id, image.number(), read.error().message);
    }
    loop_.post([this] {
      reading_ahead_ = false;
      expiry_timer_ = loop_.after(
          kPrefetchLife, [this] { run_detached([this] { host_.tiers.expire(kPrefetchLife / 2); }); });
    });
    host_.tiers.expire(kPrefetchLife / 2);
  });
}

}  // namespace gpurota::agent
