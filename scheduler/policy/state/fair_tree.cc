#include "scheduler/policy/state/fair_tree.h"

#include <algorithm>
#include <limits>

namespace gpurota::policy {
namespace {

/// Quotients that are equal but for rounding must tie.
constexpr double kRounding = 1e-9;

class Ranking {
 public:
  explicit Ranking(std::vector<FairTreeNode>& nodes) : nodes_(nodes) { entries_.reserve(nodes.size()); }

  void run() {
    left_ = count_leaves(nodes_[0]);
    add_children(nodes_[0]);
    rank_from(0);
  }

 private:
  struct Entry {
    double factor;
    FairTreeNode* node;
  };

  [[nodiscard]] int count_leaves(const FairTreeNode& node) const {
    int leaves = node.children.empty() ? 1 : 0;
    for (const int child : node.children) leaves += count_leaves(nodes_[child]);
    return leaves;
  }

  void add_children(const FairTreeNode& parent) {
    double shares = 0;
    for (const int child : parent.children) shares += nodes_[child].share;
    for (const int child : parent.children) {
      FairTreeNode& node = nodes_[child];
      double factor = std::numeric_limits<double>::infinity();
      if (node.share <= 0) {
        factor = 0;
      } else if (node.usage > 0) {
        factor = (node.share / shares) * (parent.usage / node.usage);
      }
      entries_.push_back({factor, &node});
    }
  }

  /// Ranks the entries from `first` to the end, and drops them.
  void rank_from(size_t first) {
    const size_t end = entries_.size();
    std::sort(entries_.begin() + static_cast<std::ptrdiff_t>(first), entries_.end(),
              [](const Entry& a, const Entry& b) { return a.factor > b.factor; });
    for (size_t next = first; next < end;) {
      const double floor = entries_[next].factor * (1 - kRounding);
      do {
        FairTreeNode& node = *entries_[next++].node;
        if (node.children.empty()) {
          node.rank = left_;
          ++tied_;
        }
        add_children(node);
      } while (next < end && entries_[next].factor >= floor);
      if (entries_.size() > end) rank_from(end);
      left_ -= tied_;
      tied_ = 0;
    }
    entries_.resize(first);
  }

  std::vector<FairTreeNode>& nodes_;
  std::vector<Entry> entries_;
  /// The rank being given out, and how many leaves have it so far.
  int left_ = 0;
  int tied_ = 0;
};

}  // namespace

void rank_fair_tree(std::vector<FairTreeNode>& nodes) {
  if (!nodes.empty()) Ranking(nodes).run();
}

}  // namespace gpurota::policy
