#include "agent/host/topology.h"

#include <map>
#include <set>

#include "base/nvidia/nvml_topology.h"
#include "base/text.h"
#include "proto/labels.h"

namespace gpurota::agent {

void describe_topology(Host& host) {
  std::vector<std::string> uuids;
  for (const proto::Gpu& gpu : host.info.gpus()) uuids.push_back(gpu.uuid());
  const std::vector<GpuWiring> wiring = host.nvml ? find_wiring(*host.nvml, uuids) : std::vector<GpuWiring>();
  for (size_t i = 0; i < wiring.size(); ++i) {
    proto::Gpu& gpu = *host.info.mutable_gpus(static_cast<int>(i));
    gpu.set_pci_bus_id(wiring[i].pci_bus_id);
    gpu.mutable_nearness()->Add(wiring[i].nearness.begin(), wiring[i].nearness.end());
    for (HostGpu& own : host.gpus) {
      if (own.info.uuid() == gpu.uuid()) own.info.set_pci_bus_id(gpu.pci_bus_id());
    }
  }
  std::map<std::string, std::string> labels;
  std::set<std::string> domains;
  for (const GpuWiring& gpu : wiring) {
    // A GPU that does not answer at all must not take its host out of the domain.
    if (!gpu.pci_bus_id.empty()) domains.insert(gpu.domain);
  }
  if (domains.size() == 1 && !domains.contains("")) labels["domain"] = *domains.begin();
  for (const std::string& word : host.config.labels) {
    if (const auto label = proto::parse_label(word)) labels[lower_case(label->first)] = label->second;
  }
  for (const auto& [name, value] : labels) {
    proto::Label& label = *host.info.add_labels();
    label.set_name(name);
    label.set_value(value);
  }
}

}  // namespace gpurota::agent
