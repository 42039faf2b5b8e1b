#include "proto/metrics/page.h"

#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "base/printable.h"

namespace gpurota::metrics {

namespace {

using prometheus::MetricType;
using Families = std::vector<prometheus::MetricFamily>;

/// The library escapes quotes, but one byte that is not UTF-8 would make Prometheus drop the whole scrape.
void append(prometheus::MetricFamily& family, prometheus::ClientMetric sample, const Labels& labels) {
  for (const auto& [name, value] : labels)
    sample.label.push_back({std::string(name), escape_unprintable(value)});
  family.metric.push_back(std::move(sample));
}

size_t declare(Families& families, std::string_view name, std::string_view help, MetricType type) {
  families.push_back({.name = std::string(name), .help = std::string(help), .type = type});
  return families.size() - 1;
}

}  // namespace

Durations::Durations(const std::vector<double>& bounds)
    : histogram_(std::make_unique<prometheus::Histogram>(bounds)) {}
Durations::Durations(Durations&&) noexcept = default;
Durations::~Durations() = default;

void Durations::observe(Seconds time) { histogram_->Observe(time.count()); }

void Metric::add(double value, const Labels& labels) const {
  append(families_[index_], {.counter = {value}, .gauge = {value}}, labels);
}

void Metric::add(const Durations& durations, const Labels& labels) const {
  append(families_[index_], durations.histogram_->Collect(), labels);
}

Page::Page() : families_(std::make_unique<Families>()) {}
Page& Page::operator=(Page&&) noexcept = default;
Page::~Page() = default;

Metric Page::gauge(std::string_view name, std::string_view help) {
  return {*families_, declare(*families_, name, help, MetricType::Gauge)};
}

Metric Page::counter(std::string_view name, std::string_view help) {
  return {*families_, declare(*families_, name, help, MetricType::Counter)};
}

Metric Page::histogram(std::string_view name, std::string_view help) {
  return {*families_, declare(*families_, name, help, MetricType::Histogram)};
}

std::string Page::text() const { return prometheus::TextSerializer().Serialize(*families_); }

}  // namespace gpurota::metrics
