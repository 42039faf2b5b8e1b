#include "cli/hosts/targets.h"

#include <algorithm>
#include <cstdint>

#include "base/text.h"
#include "cli/brackets.h"

namespace gpurota::cli {

namespace {

constexpr size_t kMostTargets = 10000;

using Names = std::vector<std::string>;

Error too_many() { return fail("it names more than {} hosts or GPUs", kMostTargets); }

Result<Names> numbers_in(std::string_view ranges) {
  Names numbers;
  for (const std::string_view range : split_outside_brackets(ranges, ",")) {
    const size_t dash = range.find('-');
    const std::string_view from = range.substr(0, dash);
    const auto first = parse_number<uint32_t>(from);
    const auto last = dash == std::string_view::npos ? first : parse_number<uint32_t>(range.substr(dash + 1));
    if (!first || !last || *last < *first)
      return fail("'{}' is not a number or a rising range, such as 001-128", range);
    if (numbers.size() + (*last - *first) >= kMostTargets) return too_many();
    for (uint64_t number = *first; number <= *last; ++number)
      numbers.push_back(fmt::format("{:0{}}", number, from.size()));
  }
  return numbers;
}

Result<Names> expand(std::string_view pattern) {
  Names names{""};
  while (!pattern.empty()) {
    const size_t bracket = pattern.find_first_of("[]");
    Names endings{std::string(pattern.substr(0, bracket))};
    size_t taken = std::min(bracket, pattern.size());
    if (bracket == 0) {
      const size_t end = pattern.find(']');
      if (end == 0 || end == std::string_view::npos) return fail("its brackets do not match");
      endings = TRY(numbers_in(pattern.substr(1, end - 1)));
      taken = end + 1;
    }
    if (names.size() * endings.size() > kMostTargets) return too_many();
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& ending : endings) longer.push_back(name + ending);
    }
    names = std::move(longer);
    pattern.remove_prefix(taken);
  }
  return names;
}

Result<proto::Target> target_named(const std::string& name) {
  const size_t colon = name.find(':');
  proto::Target target;
  target.set_host(name.substr(0, colon));
  const auto is_plain = [](unsigned char letter) { return letter > ' ' && letter < 0x7f; };
  if (target.host().empty()) return fail("a host's name is missing");
  if (!std::all_of(name.begin(), name.end(), is_plain)) return fail("a host's name is ASCII, without spaces");
  if (colon == std::string::npos) return target;
  const auto index = parse_number<uint32_t>(std::string_view(name).substr(colon + 1));
  if (!index) return fail("a GPU is named by its index, as in {}:0", target.host());
  target.set_gpu(*index);
  return target;
}

}  // namespace

Result<std::vector<proto::Target>> parse_targets(std::string_view text) {
  std::vector<proto::Target> targets;
  for (const std::string_view item : split_outside_brackets(text, ",")) {
    const Names names = TRY(expand(item));
    if (targets.size() + names.size() > kMostTargets) return too_many();
    for (const std::string& name : names) targets.push_back(TRY(target_named(name)));
  }
  return targets;
}

Result<google::protobuf::RepeatedPtrField<proto::Target>> read_targets(const Arguments& arguments) {
  google::protobuf::RepeatedPtrField<proto::Target> all;
  for (const std::string& word : arguments.all("HOST")) {
    const auto targets = parse_targets(word);
    if (!targets) return refuse("cannot read '{}': {}", word, targets.error().message);
    all.Add(targets->begin(), targets->end());
  }
  return all;
}

std::string name_of(const proto::Target& target) {
  return target.has_gpu() ? fmt::format("{}:{}", target.host(), target.gpu()) : target.host();
}

}  // namespace gpurota::cli
