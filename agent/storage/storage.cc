#include "agent/storage/storage.h"

#include <unistd.h>

#include <algorithm>

#include "agent/jobs/record_files.h"
#include "agent/logic/job_images.h"
#include "agent/storage/local_images.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "base/threads.h"
#include "ckpt/image/image.h"

namespace gpurota::agent {

using ckpt::tiers::SharedTier;
using ckpt::tiers::Transfer;
using proto::Failure;

namespace {

constexpr Seconds kFirstSweep{60};
constexpr Seconds kSweepGap{3600};
constexpr Seconds kPrefetchLife{1800};
constexpr Seconds kStopLook{0.05};
constexpr size_t kMostUnswept = 1000;
/// In front of a finding that says nothing about the copy itself.
constexpr std::string_view kUnchecked = "it could not be read: ";

/// One copy of an image.
proto::ImageView view_of(const Host& host, uint64_t job, proto::ImageInfo image, Tier tier) {
  proto::ImageView view;
  view.set_job(job);
  image.clear_needs();
  image.set_local(tier == Tier::kLocal);
  if (tier == Tier::kLocal) {
    view.set_host(host.config.name);
    image.clear_tier();
    image.clear_digest();
  }
  *view.mutable_image() = std::move(image);
  return view;
}

/// Blocks. `only` is one job, or 0 for all.
Result<proto::ImageList> sweep(const Host& host, const ImageCensus& census, uint64_t only, bool dry_run) {
  const auto removed = std::make_shared<proto::ImageList>();
  TRY(host.tiers.use([=, id = host.tiers.id()](const SharedTier& tier, Transfer& transfer) -> Result<> {
    for (const uint64_t job : only != 0 ? std::vector{only} : TRY(tier.jobs())) {
      std::function<bool(uint64_t)> unwanted;
      if (!census.has_ended(job)) unwanted = [&](uint64_t number) { return census.is_garbage(job, number); };
      for (const ckpt::tiers::Removal& removal : TRY(tier.remove(job, unwanted, dry_run, transfer))) {
        proto::ImageView& view = *removed->add_images();
        view.set_job(job);
        view.mutable_image()->set_number(removal.number);
        view.mutable_image()->set_tier(id);
        view.set_freed_bytes(removal.freed.count);
      }
      TRY(transfer.advance());
    }
    return {};
  }));
  return *removed;
}

/// Blocks, for as long as `wanted` holds.
Result<> check_copy(const Host& host, const proto::ImageView& copy, const ckpt::image::Observer& wanted) {
  const proto::ImageInfo& image = copy.image();
  if (image.local()) return ckpt::image::verify(directory_of(host, copy.job()).image(image.number()), wanted);
  const ckpt::tiers::SharedRef shared{copy.job(), image.number(), image.digest()};
  return host.tiers.use([shared](const SharedTier& tier, Transfer& transfer) -> Result<> {
    TRY(tier.get(shared, nullptr, transfer));
    return {};
  });
}

/// Another host may have deleted it with good cause, which only the leader knows.
bool is_in_doubt(const proto::ImageView& copy) {
  return !copy.image().local() && !copy.damage().empty() && !copy.damage().starts_with(kUnchecked);
}

bool lists(const ImageCensus& census, const proto::ImageView& copy) {
  return std::any_of(census.listed().begin(), census.listed().end(), [&](const proto::ImageView& view) {
    return view.job() == copy.job() && view.image().digest() == copy.image().digest();
  });
}

proto::Response listing(proto::ImageList list) {
  proto::Response response;
  *response.mutable_images() = std::move(list);
  return response;
}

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

void Storage::sweep_all_in(Seconds delay) {
  sweep_timer_ = loop_.after(delay, [this] {
    sweep_soon(0);
    sweep_all_in(kSweepGap);
  });
}

void Storage::sweep_soon(uint64_t job) {
  if (host_.tiers.id().empty()) return;
  unswept_.insert(unswept_.size() < kMostUnswept ? job : 0);
  sweep_next();
}

/// What a failure leaves is found by the next sweep of all.
void Storage::sweep_next() {
  if (unswept_.empty() || std::exchange(sweeping_, true)) return;
  const uint64_t job = unswept_.extract(unswept_.begin()).value();
  take_census(job, sweep_request_, [this, job](Result<ImageCensus> census) {
    run_detached([this, job, census = std::move(census)] {
      if (const auto swept = census ? sweep(host_, *census, job, false) : census.error(); !swept)
        log::debug("the shared tier was not swept: {}", swept.error().message);
      loop_.post([this] {
        sweeping_ = false;
        sweep_next();
      });
    });
  });
}

void Storage::prune(const proto::TendImages& request, const Result<ImageCensus>& census, const Reply& reply) {
  const auto chosen = [&](const proto::JobRecord& job) {
    return request.job() == 0 || job.status().job() == request.job();
  };
  const auto spared = census ? jobs_.spare_images(chosen, request.dry_run()) : std::vector<Jobs::Spared>();
  run_detached([this, request, census, reply, spared] {
    const auto work = [&]() -> Result<proto::ImageList> {
      if (!census) return census.error();
      proto::ImageList list;
      std::vector<std::string> paths;
      for (const Jobs::Spared& image : spared) {
        const Bytes before = bytes_only_in(paths);
        paths.push_back(image.path);
        proto::ImageView& view = *list.add_images() = view_of(host_, image.job, image.info, Tier::kLocal);
        view.set_freed_bytes((bytes_only_in(paths) - before).count);
      }
      for (const std::string& path : request.dry_run() ? std::vector<std::string>() : paths)
        TRY(remove_tree(path));
      if (!request.dry_run() && request.job() == 0) host_.tiers.expire(Seconds(0));
      if (!host_.tiers.id().empty())
        list.MergeFrom(TRY(sweep(host_, *census, request.job(), request.dry_run())));
      return list;
    };
    loop_.post([this, reply, list = work()] {
      pruning_ = false;
      answer(reply, list ? listing(*list) : failure(Failure::REFUSED, list.error().message));
    });
  });
}

void Storage::verify(uint64_t job, const proto::User& caller, const Result<ImageCensus>& census,
                     const Reply& reply) {
  proto::ImageList copies;
  const auto add = [&](uint64_t id, const proto::ImageInfo& image, bool here) {
    if (here && image.local()) *copies.add_images() = view_of(host_, id, image, Tier::kLocal);
    if (is_shared(image) && image.tier() == host_.tiers.id())
      *copies.add_images() = view_of(host_, id, image, Tier::kShared);
  };
  for (const proto::JobRecord* record : jobs_.records()) {
    const bool allowed = caller.is_operator() || record->assignment().spec().owner().uid() == caller.uid();
    if (!allowed || (job != 0 && record->status().job() != job)) continue;
    for (const proto::ImageInfo& image : record->status().images()) add(record->status().job(), image, true);
  }
  if (census && caller.is_operator()) {
    for (const proto::ImageView& view : census->listed()) {
      if (jobs_.find(view.job()) == nullptr) add(view.job(), view.image(), false);
    }
  }
  run_detached([this, job, reply, copies = std::move(copies)]() mutable {
    for (proto::ImageView& copy : *copies.mutable_images()) {
      if (reply.expired()) break;
      const Result<> checked = check_copy(host_, copy, [&](Bytes, Bytes) { return !reply.expired(); });
      if (checked) continue;
      copy.set_damage(checked.error().message);
      if (!ckpt::image::is_damage(checked.error())) copy.set_damage(std::string(kUnchecked) + copy.damage());
    }
    loop_.post([this, job, reply, copies = std::move(copies)] {
      if (std::none_of(copies.images().begin(), copies.images().end(), is_in_doubt))
        return verified(copies, Error(), reply);
      take_census(job, verify_request_,
                  [=, this](const Result<ImageCensus>& latest) { verified(copies, latest, reply); });
    });
  });
}

void Storage::verified(const proto::ImageList& findings, const Result<ImageCensus>& census,
                       const Reply& reply) {
  verifying_ = false;
  // Not every copy was read, then.
  if (reply.expired()) return;
  proto::ImageList kept;
  for (const proto::ImageView& copy : findings.images()) {
    const uint64_t number = copy.image().number();
    const proto::JobRecord* record = jobs_.find(copy.job());
    const auto is_this = [&](const proto::KeptImage& image) {
      return image.info().number() == number &&
             (copy.image().local() ? image.info().local() : is_shared(image.info()));
    };
    // It may have been replaced or pruned meanwhile.
    if (record != nullptr ? std::none_of(record->images().begin(), record->images().end(), is_this)
                          : copy.image().local())
      continue;
    if (is_in_doubt(copy) && census && !lists(*census, copy)) continue;
    proto::ImageView& shown = *kept.add_images() = copy;
    if (is_in_doubt(copy) && !census) {
      shown.set_damage(copy.damage() + "; the leader does not answer, so it may only have been replaced");
      continue;
    }
    if (copy.damage().empty() && copy.image().local()) jobs_.note_sound_copy(copy.job(), number);
    if (copy.damage().empty() || copy.damage().starts_with(kUnchecked)) continue;
    const auto is_good_twin = [&](const proto::ImageView& other) {
      return other.job() == copy.job() && other.image().number() == number && other.damage().empty();
    };
    jobs_.lose_damaged_copy(copy.job(), number, copy.image().local() ? Tier::kLocal : Tier::kShared,
                            std::any_of(findings.images().begin(), findings.images().end(), is_good_twin));
  }
  answer(reply, listing(std::move(kept)));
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
