#include "simgpu/daemon/record.h"

#include <fcntl.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/units.h"

namespace gpurota::simgpu {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kRecordVersion = 1;

void append(const Fd& file, const Json& line) {
  const auto written =
      write_all(file.get(), line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  if (!written) fmt::print(stderr, "gpurota-simgpu: the record lost a line: {}\n", written.error().message);
}

Json uuids(const HostInfo& host, GpuSet gpus) {
  Json list = Json::array();
  for (unsigned gpu = 0; gpu < host.gpu_count; ++gpu) {
    if ((gpus & only(gpu)) != 0) list.push_back(host.gpus[gpu].uuid_text.get());
  }
  return list;
}

Json call_line(const char* event, const HostInfo& host, pid_t pid, const Request& call) {
  return {{"event", event},     {"call", kCallNames[static_cast<size_t>(call.call)]},
          {"pid", pid},         {"job", call.job.get()},
          {"time", unix_now()}, {"gpus", uuids(host, call.gpus)}};
}

}  // namespace

Result<Record> Record::open(const std::string& directory, const HostInfo& host) {
  Fd file = TRY(open_file(directory + "/record.jsonl", O_WRONLY | O_APPEND | O_CREAT, 0644));
  append(file,
         {{"event", "start"}, {"version", kRecordVersion}, {"time", unix_now()}, {"gpus", uuids(host, ~0U)}});
  return Record(std::move(file), host);
}

void Record::work(pid_t pid, const Request& work) const {
  append(file_, {{"event", "kernel"},
                 {"kind", kWorkNames[static_cast<size_t>(work.work)]},
                 {"gpu", host_.gpus[work.gpu].uuid_text.get()},
                 {"pid", pid},
                 {"job", work.job.get()},
                 {"name", work.name.get()},
                 {"start", work.start},
                 {"end", work.end}});
}

void Record::checkpoint_call(pid_t pid, const Request& call) const {
  Json line = call_line("checkpoint", host_, pid, call);
  line["result"] = call.code;
  line["bytes"] = call.bytes;
  append(file_, line);
}

void Record::fault(pid_t pid, const Request& call, Fault fault) const {
  Json line = call_line("fault", host_, pid, call);
  line["fault"] = kFaultNames[static_cast<size_t>(fault)];
  append(file_, line);
}

void Record::xid(unsigned gpu, int xid) const {
  append(file_,
         {{"event", "xid"}, {"gpu", host_.gpus[gpu].uuid_text.get()}, {"xid", xid}, {"time", unix_now()}});
}

}  // namespace gpurota::simgpu
