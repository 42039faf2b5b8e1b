// The care of images that no single job's steps cover: collecting garbage, checking, reading ahead, and
// storing every job before a shutdown.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "agent/cluster/forwarder.h"
#include "agent/jobs/jobs.h"
#include "agent/storage/image_census.h"

namespace gpurota::agent {

/// Used only on the loop's thread. Its other threads are never waited for, as with Jobs.
class Storage {
 public:
  Storage(EventLoop& loop, const Host& host, Jobs& jobs, Forwarder& leader,
          std::function<void()> on_stopping);

  /// Null unless the request is one that this answers. It calls back once, later, if the subscription lives.
  [[nodiscard]] Subscription serve(const proto::Request& request, const proto::User& caller,
                                   Forwarder::OnResponse on_response);
  void read_ahead(const proto::Upcoming& upcoming);
  /// Some of the job's shared images may no longer be needed.
  void sweep_soon(uint64_t job);

 private:
  using Reply = std::weak_ptr<Forwarder::OnResponse>;
  using OnCensus = std::function<void(Result<ImageCensus>)>;

  void answer(const Reply& reply, proto::Response response);
  /// One copy of an image.
  [[nodiscard]] proto::ImageView view_of(uint64_t job, proto::ImageInfo image, Tier tier) const;
  static proto::Response listing(proto::ImageList list);
  void shut_down(const Reply& reply);
  void await_stop();
  /// Of one job, or of all if that is 0. `asking` holds the request under way.
  void take_census(uint64_t job, Subscription& asking, OnCensus done);
  void ask_page(uint64_t job, uint64_t after, ImageCensus census, Subscription& asking, OnCensus done);

  // In storage_sweep.cc.
  void sweep_next();
  void sweep_all_in(Seconds delay);
  void prune(const proto::TendImages& request, const Result<ImageCensus>& census, const Reply& reply);

  // In storage_verify.cc.
  void verify(uint64_t job, const proto::User& caller, const Result<ImageCensus>& census, const Reply& reply);
  /// `census` is from after the check, if that has found fault with a shared copy.
  void verified(const proto::ImageList& findings, const Result<ImageCensus>& census, const Reply& reply);

  EventLoop& loop_;
  const Host& host_;
  Jobs& jobs_;
  Forwarder& leader_;
  std::function<void()> on_stopping_;

  /// 0 stands for all jobs.
  std::set<uint64_t> unswept_;
  bool sweeping_ = false;
  bool verifying_ = false;
  bool pruning_ = false;
  bool reading_ahead_ = false;
  std::vector<Reply> awaiting_stop_;
  Subscription sweep_request_;
  Subscription verify_request_;
  Subscription prune_request_;
  Subscription sweep_timer_;
  Subscription expiry_timer_;
  Subscription stop_timer_;
};

}  // namespace gpurota::agent
