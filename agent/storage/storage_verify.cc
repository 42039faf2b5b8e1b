// Reads copies of images to find damage, for `gpurota images verify`.

#include <algorithm>

#include "agent/jobs/record_files.h"
#include "agent/storage/storage.h"
#include "base/threads.h"
#include "ckpt/image/image.h"

namespace gpurota::agent {

using ckpt::tiers::SharedTier;
using ckpt::tiers::Transfer;

namespace {

/// In front of a finding that says nothing about the copy itself.
constexpr std::string_view kUnchecked = "it could not be read: ";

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

}  // namespace

void Storage::verify(uint64_t job, const proto::User& caller, const Result<ImageCensus>& census,
                     const Reply& reply) {
  proto::ImageList copies;
  const auto add = [&](uint64_t id, const proto::ImageInfo& image, bool here) {
    if (here && image.local()) *copies.add_images() = view_of(id, image, Tier::kLocal);
    if (is_shared(image) && image.tier() == host_.tiers.id())
      *copies.add_images() = view_of(id, image, Tier::kShared);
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

}  // namespace gpurota::agent
