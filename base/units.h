// Sizes and times: their types, and how people type and read them.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace gpurota {

struct Bytes {
  uint64_t count = 0;

  auto operator<=>(const Bytes&) const = default;
  constexpr Bytes operator+(Bytes other) const { return {count + other.count}; }
  /// Stops at zero.
  constexpr Bytes operator-(Bytes other) const { return {count > other.count ? count - other.count : 0}; }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }
};

constexpr Bytes mebibytes(uint64_t count) { return {count << 20}; }
constexpr Bytes gibibytes(uint64_t count) { return {count << 30}; }

using Seconds = std::chrono::duration<double>;

/// Fractional Unix seconds. This clock can step: show it to people, and measure with `monotonic_now`.
double unix_now();

/// Time since this host booted. It never steps, and is the same for every process outside a restored job.
Seconds monotonic_now();

/// `512M`, `2G`, `2GiB`, `1.5g`: always binary. A bare number other than 0 is refused.
Result<Bytes> parse_size(std::string_view text);

enum class BareNumber { kRefused, kMinutes };

/// `90s`, `1h30m`, `2d`, `500ms`, `H:M:S` or `D-H:M:S`. A bare 0 is always accepted.
Result<Seconds> parse_duration(std::string_view text, BareNumber bare = BareNumber::kRefused);

/// `512 MiB`, `1.5 GiB`.
std::string format_size(Bytes size);

/// The two leading units, in a form that `parse_duration` reads: `1.5s`, `45s`, `1h30m`, `2d3h`.
std::string format_duration(Seconds duration);

}  // namespace gpurota
