// Slurm's Fair Tree ranking.
#pragma once

#include <vector>

namespace gpurota::policy {

struct FairTreeNode {
  double share = 0;
  /// Its own and that of all below it.
  double usage = 0;
  /// Positions in the same vector.
  std::vector<int> children;
  /// Set for each leaf: the number of leaves for the best, counting down. Ties share a rank.
  int rank = 0;
};

/// Ranks the leaves under `nodes[0]`. Siblings go by their part of the shares over their part of the usage,
/// highest first and depth first. The children of tied branches are ranked as one set, and a leaf that ties
/// with a branch shares the rank of that branch's best leaf.
void rank_fair_tree(std::vector<FairTreeNode>& nodes);

}  // namespace gpurota::policy
