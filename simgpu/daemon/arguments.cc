#include "simgpu/daemon/arguments.h"

#include <getopt.h>

#include <algorithm>

#include "base/text.h"

namespace gpurota::simgpu {

Result<Arguments> parse_arguments(int argc, char** argv, std::initializer_list<const char*> names) {
  std::vector<option> options;
  for (const char* name : names) options.push_back({name, required_argument, nullptr, 0});
  options.push_back({});
  Arguments arguments;
  for (int index = 0, found = 0; (found = getopt_long(argc, argv, ":", options.data(), &index)) != -1;) {
    if (found == ':') return fail("{} needs a value", argv[optind - 1]);
    if (found != 0 && optopt != 0) return fail("unknown option -{:c}; see --help", optopt);
    if (found != 0) return fail("unknown option {}; see --help", argv[optind - 1]);
    arguments.options[options[index].name] = optarg;
  }
  arguments.words.assign(argv + optind, argv + argc);
  return arguments;
}

Result<int> number_in(std::string_view what, std::string_view text, int least, int most) {
  const auto number = parse_number<int>(text);
  if (!number || *number < least || *number > most) {
    return fail("{} must be a number from {} to {}, not '{}'", what, least, most, text);
  }
  return *number;
}

Result<size_t> one_of(std::string_view what, std::string_view text,
                      const std::vector<std::string_view>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) return fail("{} must be one of {}, not '{}'", what, join(choices, ", "), text);
  return static_cast<size_t>(found - choices.begin());
}

}  // namespace gpurota::simgpu
