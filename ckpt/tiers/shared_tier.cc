#include "ckpt/tiers/shared_tier.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "ckpt/image/image.h"
#include "ckpt/tiers/digest.h"
#include "proto/shared_image.pb.h"
#include "proto/stored.h"

namespace gpurota::ckpt::tiers {

namespace {

constexpr uint32_t kVersion = 1;
constexpr std::string_view kHeading = "gpurota-tier";
constexpr const char* kIdFile = "id";
constexpr const char* kIndexFile = "index";
constexpr size_t kLargestId = 256;
constexpr size_t kLargestIndex = size_t{32} << 20;

std::string stored_name(const proto::SharedFile& file) { return "data." + file.name(); }

bool is_plain_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

std::optional<uint64_t> number_of(std::string_view entry) {
  return parse_number<uint64_t>(entry.substr(0, entry.find('.')));
}

/// What is missing or of the wrong kind is damage. Other failures may pass.
template <class T>
Result<T> or_damage(Result<T> result) {
  if (result) return result;
  const int code = result.error().os_code;
  const bool damage = code == ENOENT || code == ENOTDIR || code == ELOOP || code == EINVAL;
  return damage ? Error{result.error().message, EBADMSG} : result.error();
}

Error mismatch(const Folder& folder, const std::string& name) {
  return {fmt::format("{}/{} does not match its digest", folder.path(), name), EBADMSG};
}

Result<std::string> read_id(const Folder& top) {
  const std::string text = TRY(top.read_whole(kIdFile, kLargestId));
  const auto words = split(text, " \n");
  const auto version = words.size() >= 2 && words[0] == kHeading ? parse_number<uint32_t>(words[1]) : 0;
  TRY(proto::check_format(top.path(), version.value_or(0), kVersion));
  if (version != kVersion || words.size() != 3)
    return fail("{}/{} was not written by gpurota", top.path(), kIdFile);
  return std::string(words[2]);
}

Result<Folder> open_private(const std::string& path) {
  Folder top = TRY(Folder::open(path));
  struct stat status {};
  if (::fstat(top.fd(), &status) != 0) return fail_errno("cannot read {}", path);
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return fail("other users can write to {}, and so remove images; `chmod 700` it", path);
  return top;
}

struct OpenImage {
  Folder folder;
  proto::SharedImage index;
};

Result<OpenImage> open_image(const Folder& job, const SharedRef& image) {
  OpenImage opened{TRY(or_damage(job.enter(std::to_string(image.number)))), {}};
  const std::string text = TRY(or_damage(opened.folder.read_whole(kIndexFile, kLargestIndex)));
  proto::SharedImage& index = opened.index;
  if (image.digest.empty() || sha256(text) != image.digest || !index.ParseFromString(text))
    return mismatch(opened.folder, kIndexFile);
  TRY(proto::check_format(opened.folder.path(), index.version(), kVersion));
  const auto plain = [](const proto::SharedFile& file) { return is_plain_name(file.name()); };
  if (index.job() != image.job || index.number() != image.number ||
      !std::all_of(index.files().begin(), index.files().end(), plain)) {
    return mismatch(opened.folder, kIndexFile);
  }
  return opened;
}

Result<> read_checked(const Folder& folder, const proto::SharedFile& file, const Folder* to,
                      Transfer& transfer) {
  const Folder::File source = TRY(or_damage(folder.read(stored_name(file))));
  if (source.size.count != file.size()) return mismatch(folder, stored_name(file));
  const Fd copy = to != nullptr ? TRY(to->create(file.name())) : Fd();
  const auto digest = pour(source.fd.get(), source.size, copy.get(), transfer);
  if (!digest) return digest.error().within(fmt::format("copying {}/{}", folder.path(), stored_name(file)));
  if (*digest != file.sha256()) return mismatch(folder, stored_name(file));
  return {};
}

/// One image on its way into the tier.
class Upload {
 public:
  Upload(const Offer& offer, Folder source, const Folder& job, Transfer& transfer)
      : offer_(offer), source_(std::move(source)), transfer_(transfer) {
    index_.set_version(kVersion);
    index_.set_job(offer.job);
    index_.set_number(offer.number);
    *index_.mutable_parked() = offer.parked;
    if (!offer.previous) return;
    if (auto opened = open_image(job, *offer.previous)) previous_.emplace(*std::move(opened));
    if (!previous_) return;
    for (const proto::SharedFile& file : previous_->index.files()) {
      if (file.name().ends_with(image::kPackSuffix)) packs_[file.name()] = &file;
    }
  }

  /// Returns how much the tier will grow.
  Result<Bytes> survey() {
    Bytes all;
    Bytes fresh;
    for (const std::string& name : TRY(source_.list())) {
      proto::SharedFile& file = *index_.add_files();
      file.set_name(name);
      file.set_size(TRY(source_.read(name)).size.count);
      all += Bytes{file.size()};
      if (twin_of(file) == nullptr) fresh += Bytes{file.size()};
    }
    transfer_.expect(all);
    return fresh;
  }

  /// Returns the digest.
  Result<std::string> fill(const Folder& draft) {
    for (proto::SharedFile& file : *index_.mutable_files()) {
      if (!link_twin(file, draft)) TRY(copy(file, draft));
      TRY(transfer_.advance());
    }
    const std::string text = index_.SerializeAsString();
    TRY(draft.write_whole(kIndexFile, text));
    TRY(draft.sync());
    return sha256(text);
  }

 private:
  [[nodiscard]] const proto::SharedFile* twin_of(const proto::SharedFile& file) const {
    const auto twin = packs_.find(file.name());
    return twin != packs_.end() && twin->second->size() == file.size() ? twin->second : nullptr;
  }

  bool link_twin(proto::SharedFile& file, const Folder& draft) {
    const proto::SharedFile* twin = twin_of(file);
    if (twin == nullptr || !previous_) return false;
    const Folder& folder = previous_->folder;
    const std::string name = stored_name(file);
    if (const auto found = folder.read(name); !found || found->size.count != file.size()) return false;
    if (offer_.rechecks && !read_checked(folder, *twin, nullptr, transfer_)) return false;
    if (!folder.link(name, draft, name)) return false;
    file.set_sha256(twin->sha256());
    if (!offer_.rechecks) (void)transfer_.advance({file.size()});
    return true;
  }

  Result<> copy(proto::SharedFile& file, const Folder& draft) {
    const Folder::File from = TRY(source_.read(file.name()));
    const Fd to = TRY(draft.create(stored_name(file)));
    const auto digest = pour(from.fd.get(), {file.size()}, to.get(), transfer_);
    if (!digest) return digest.error().within(fmt::format("copying {}/{}", source_.path(), file.name()));
    file.set_sha256(*digest);
    return {};
  }

  const Offer& offer_;
  Folder source_;
  Transfer& transfer_;
  proto::SharedImage index_;
  std::optional<OpenImage> previous_;
  std::map<std::string, const proto::SharedFile*> packs_;
};

}  // namespace

Result<std::string> tier_id(const std::string& path, bool create) {
  const Folder top = TRY(open_private(path));
  auto id = read_id(top);
  if (id || id.error().os_code != ENOENT || !create) return id;
  // Of hosts that start together, the first to make the link names the tier.
  const std::string fresh = TRY(random_name());
  const std::string draft = fmt::format("{}.{}", kIdFile, fresh);
  Result<> made = top.write_whole(draft, fmt::format("{} {}\n{}\n", kHeading, kVersion, fresh));
  if (made) made = top.link(draft, top, kIdFile);
  Transfer unwatched;
  (void)top.remove(draft, unwatched);
  if (!made && made.error().os_code != EEXIST) return made.error();
  TRY(top.sync());
  return read_id(top);
}

Result<Folder> SharedTier::open_top() const {
  if (!is_plain_name(cluster_)) return fail("this host has not joined a cluster yet");
  auto top = open_private(path_);
  const auto id = top ? read_id(*top) : top.error();
  // With no errno, so that a missing tier is never taken for a missing image.
  if (!id) return fail("{}; is the shared tier mounted?", id.error().message);
  if (*id != id_) return fail("{} is another tier than when the agent started; restart the agent", path_);
  return top;
}

Result<std::string> SharedTier::put(const Offer& offer, Transfer& transfer) const {
  const Folder top = TRY(open_top());
  const Folder cluster = TRY(top.make(cluster_));
  const Folder job = TRY(cluster.make(std::to_string(offer.job)));
  const std::string name = std::to_string(offer.number);
  for (const std::string& entry : TRY(job.list())) {
    if (entry != name && number_of(entry) == offer.number) TRY(job.remove(entry, transfer));
  }
  Upload upload(offer, TRY(Folder::open(offer.directory)), job, transfer);
  const Bytes growth = TRY(upload.survey());
  if (offer.quota.count > 0) {
    std::set<ino_t> seen;
    if (const Bytes used = top.measure(cluster_, seen, transfer); used + growth > offer.quota) {
      return Error{fmt::format("it needs {} there, and {} of the quota of {} is used", format_size(growth),
                               format_size(used), format_size(offer.quota)),
                   EDQUOT};
    }
  }
  const std::string draft = fmt::format("{}.{}", name, TRY(random_name()));
  const auto publish = [&]() -> Result<std::string> {
    std::string digest = TRY(upload.fill(TRY(job.make(draft))));
    // One that is there already was never reported, or has been found damaged.
    TRY(job.remove(name, transfer));
    TRY(job.rename(draft, name));
    return digest;
  };
  auto digest = publish();
  Transfer never_cancelled;
  if (!digest) (void)job.remove(draft, never_cancelled);
  return digest;
}

Result<proto::ParkedState> SharedTier::get(const SharedRef& image, const Folder* to,
                                           Transfer& transfer) const {
  const Folder cluster = TRY(or_damage(TRY(open_top()).enter(cluster_)));
  const OpenImage opened = TRY(open_image(TRY(or_damage(cluster.enter(std::to_string(image.job)))), image));
  Bytes total;
  for (const proto::SharedFile& file : opened.index.files()) total += Bytes{file.size()};
  transfer.expect(total);
  for (const proto::SharedFile& file : opened.index.files()) {
    TRY(read_checked(opened.folder, file, to, transfer));
    TRY(transfer.advance());
  }
  if (to != nullptr) TRY(to->sync());
  return opened.index.parked();
}

Result<std::vector<uint64_t>> SharedTier::jobs() const {
  std::vector<uint64_t> ids;
  const auto cluster = TRY(open_top()).enter(cluster_);
  if (!cluster && cluster.error().os_code == ENOENT) return ids;
  if (!cluster) return cluster.error();
  for (const std::string& name : TRY(cluster->list())) {
    if (const auto id = parse_number<uint64_t>(name)) ids.push_back(*id);
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

Result<std::vector<Removal>> SharedTier::remove(uint64_t job, const std::function<bool(uint64_t)>& unwanted,
                                                bool dry_run, Transfer& transfer) const {
  std::vector<Removal> removals;
  const auto cluster = TRY(open_top()).enter(cluster_);
  const auto folder = cluster ? cluster->enter(std::to_string(job)) : cluster.error();
  if (!folder && folder.error().os_code == ENOENT) return removals;
  if (!folder) return folder.error();
  std::vector<std::string> entries = TRY(folder->list());
  const auto stays = [&](const std::string& entry) {
    return unwanted && !(number_of(entry) && unwanted(*number_of(entry)));
  };
  const auto doomed = std::stable_partition(entries.begin(), entries.end(), stays);
  if (doomed == entries.end() && unwanted) return removals;
  // A pack that an image which stays has too is not freed.
  std::set<ino_t> seen;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    const Bytes size = folder->measure(*entry, seen, transfer);
    if (entry >= doomed) removals.push_back({number_of(*entry).value_or(0), size});
  }
  if (dry_run) return removals;
  for (auto entry = doomed; entry != entries.end(); ++entry) TRY(folder->remove(*entry, transfer));
  if (!unwanted) TRY(cluster->remove(std::to_string(job), transfer));
  return removals;
}

}  // namespace gpurota::ckpt::tiers
