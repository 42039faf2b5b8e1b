// peers: where the replicas of a job file are now.
#include <algorithm>
#include <map>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "proto/names.h"
#include "proto/replicas.h"

namespace gpurota::cli {

namespace {

Result<int> peers(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  Client client = TRY(Client::connect());
  proto::JobView whole = TRY(client.show(id));
  if (whole.spec().has_replica()) whole = TRY(client.show(whole.spec().replica().job()));
  if (whole.replicas().empty()) return refuse("job {} has no replicas: it was not submitted with -f", id);
  const proto::HostList hosts = TRY(client.hosts());
  std::map<std::string, std::string> addresses;
  for (const proto::HostView& host : hosts.hosts()) addresses[host.info().name()] = host.info().address();

  Table table({"REPLICA", "STATE", ">RESTARTS", "HOST", "ADDRESS"});
  Json::Array items;
  for (const proto::JobView& job : whole.replicas()) {
    const std::string& known = addresses[job.host()];
    const bool is_there = job.state() == proto::STATE_RUNNING || job.state() == proto::STATE_PAUSED;
    const std::string address =
        is_there ? proto::replica_address(job.id(), known.empty() ? job.host() : known) : "";
    table.add({label_of(job), std::string(proto::name_of(job.state())), std::to_string(job.restart_count()),
               job.host(), address});
    items.emplace_back(Json::Object{{"name", label_of(job)},
                                    {"group", job.spec().replica().group()},
                                    {"index", job.spec().replica().index()},
                                    {"state", proto::name_of(job.state())},
                                    {"restart_count", job.restart_count()},
                                    {"host", or_null(job.host())},
                                    {"address", or_null(address)}});
  }
  if (arguments.has("--json")) {
    print_items(std::move(items));
  } else {
    table.print();
  }
  return 0;
}

}  // namespace

Command peers_command() {
  return {.name = "peers",
          .summary = "list where the replicas of a job file are now",
          .options = {kJobArgument, kJsonOption},
          .run = peers,
          .examples =
              "  gpurota peers 7\n  gpurota peers --json $GPUROTA_PARENT_JOB_ID    from inside a replica"};
}

}  // namespace gpurota::cli
