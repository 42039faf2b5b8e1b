#include "cli/views/goodput.h"

#include <vector>

#include "base/text.h"
#include "cli/output.h"

namespace gpurota::cli {

std::string describe_goodput(const policy::Goodput& goodput) {
  if (!goodput.ratio()) return "";
  std::vector<std::string> losses;
  for (const PartName& name : kPartNames) {
    const double part = goodput[name.part] / goodput.total();
    if (name.part != policy::Part::kUseful && part >= 5e-5)
      losses.push_back(fmt::format("{} {}", name.words, ratio_text(part)));
  }
  std::string text = ratio_text(goodput.ratio());
  if (!losses.empty()) text += "; lost to " + join(losses, ", ");
  if (goodput.interruptions > 0) text += "; " + count_of(goodput.interruptions, "interruption");
  return text;
}

}  // namespace gpurota::cli
