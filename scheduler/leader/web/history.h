// The latest part of the ledger's timeline, in memory. It is read as far back as someone has asked, a piece
// at a time, so a leader whose page nobody opens keeps none of it.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/leader/records/timeline.h"

namespace gpurota::leader::web {

/// False once an answer has taken its fair part of the leader's time.
using HasTime = std::function<bool()>;

class History {
 public:
  /// What is needed to pass over an entry or to merge it, without parsing it.
  struct Entry {
    Tick noted = 0;
    proto::TimelineEntry::KindCase kind{};
    bool suspended = false;
    /// Equal names are one object.
    const std::string* host = nullptr;
    const std::string* account = nullptr;
    /// Unix seconds.
    double from = 0;
    double to = 0;
    std::vector<uint32_t> gpus;
    std::string record;
  };

  struct Extent {
    /// All that ended since then is here.
    policy::Time whole_from{};
    /// Another call will reach further back.
    bool loading = false;
  };

  explicit History(size_t capacity = 500'000) : capacity_(capacity) {}
  History(const History&) = delete;

  /// Reads what has been recorded since the last call, and then back towards `from`.
  Extent load(State& state, policy::Time from, const HasTime& has_time);
  void clear();

  /// In the order in which they were recorded.
  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }
  [[nodiscard]] proto::TimelineEntry parse(const Entry& entry) const;

 private:
  struct Piece {
    /// The latest first.
    std::vector<Entry> entries;
    /// No key between this and the end of the range was left unread.
    std::string first_key;
  };

  Piece read(Ledger& ledger, const std::string& from, const std::string& to, size_t limit);
  Entry entry_for(std::string_view key, const proto::TimelineEntry& record);
  void catch_up(State& state);
  void drop_oldest();

  size_t capacity_;
  /// Another leader's term may have been on another ledger.
  std::pair<std::string, uint64_t> term_;
  /// The entries are those with keys in this range.
  std::string first_key_;
  std::string end_key_;
  std::deque<Entry> entries_;
  std::set<std::string> names_;
  /// By job and incarnation.
  std::set<std::pair<JobId, uint64_t>> stored_;
};

}  // namespace gpurota::leader::web
