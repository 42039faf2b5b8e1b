// One answer to a scrape, in Prometheus's text format. It is made afresh each time, so the series of a job or
// a host go when it does. docs/metrics.md lists every metric.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.h"

namespace prometheus {
class Histogram;
struct MetricFamily;
}  // namespace prometheus

namespace gpurota::metrics {

/// A value may hold any bytes.
using Labels = std::vector<std::pair<std::string_view, std::string>>;

/// A histogram of times.
class Durations {
 public:
  /// The buckets' upper bounds in seconds, in rising order.
  explicit Durations(const std::vector<double>& bounds);
  Durations(Durations&&) noexcept;
  ~Durations();

  void observe(Seconds time);

 private:
  friend class Metric;
  std::unique_ptr<prometheus::Histogram> histogram_;
};

/// Must not outlive its page.
class Metric {
 public:
  void add(double value, const Labels& labels = {}) const;
  void add(const Durations& durations, const Labels& labels = {}) const;

 private:
  friend class Page;
  Metric(std::vector<prometheus::MetricFamily>& families, size_t index)
      : families_(families), index_(index) {}

  std::vector<prometheus::MetricFamily>& families_;
  size_t index_;
};

class Page {
 public:
  Page();
  Page& operator=(Page&&) noexcept;
  ~Page();

  /// Each name may be given once.
  Metric gauge(std::string_view name, std::string_view help);
  Metric counter(std::string_view name, std::string_view help);
  Metric histogram(std::string_view name, std::string_view help);

  [[nodiscard]] std::string text() const;

 private:
  std::unique_ptr<std::vector<prometheus::MetricFamily>> families_;
};

}  // namespace gpurota::metrics
