#include "cli/job/queries.h"

#include <unistd.h>

namespace gpurota::cli {

Result<std::vector<proto::JobView>> list_jobs(Client& client, Patience patience) {
  std::vector<proto::JobView> jobs;
  for (bool more = true; more;) {
    proto::Request request;
    request.mutable_list_jobs()->set_after(jobs.empty() ? 0 : jobs.back().id());
    const proto::Response page = TRY(client.ask(std::move(request), proto::Response::kJobs, patience));
    jobs.insert(jobs.end(), page.jobs().jobs().begin(), page.jobs().jobs().end());
    more = page.jobs().more() && !page.jobs().jobs().empty();
  }
  return jobs;
}

Result<proto::JobView> glance_at(uint64_t job, Seconds limit) {
  return TRY(Client::connect()).show(job, {.outage = {}, .answer = limit});
}

// The agent knows a client by its effective uid.
bool is_mine(const proto::JobView& job) { return job.spec().owner().uid() == ::geteuid(); }

}  // namespace gpurota::cli
