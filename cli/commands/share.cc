// share and why: what each account has had, and what that means for one job.
#include <algorithm>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/views/explanation.h"
#include "scheduler/json/accounts.h"

namespace gpurota::cli {

namespace {

std::string percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

std::vector<std::string> share_row(const proto::AccountShare& share) {
  const std::string& path = share.account();
  return {std::string(2 * std::count(path.begin(), path.end(), '/'), ' ') + path,
          fmt::format("{:g}", share.share()),
          percent(share.entitlement()),
          fmt::format("{:g}", share.allocated_gpus() + share.unallocated_gpus()),
          fmt::format("{:g}", share.waiting_gpus()),
          gpu_hours(share.used()),
          share.has_cap() ? gpu_hours(share.cap()) : "",
          gpu_hours(share.owed()),
          share.owed() > 0 ? percent(share.delivered() / share.owed()) : "",
          share.funded() ? "yes" : "no",
          share.why()};
}

Result<int> share(const Arguments& arguments) {
  proto::Request request;
  request.mutable_share();
  const proto::ShareTree tree = TRY(TRY(Client::connect()).ask(request, proto::Response::kShares)).shares();
  if (arguments.has("--json")) {
    print_json(share_tree_json(tree));
    return 0;
  }
  Table table({"ACCOUNT", ">SHARE", ">ENTITLEMENT", ">GPUS", ">WAITING", ">USED", ">CAP", ">OWED",
               ">DELIVERED", "FUNDED", "WHY"});
  for (const proto::AccountShare& account : tree.accounts()) table.add(share_row(account));
  table.print();
  print_hint(fmt::format("USED, CAP and OWED are charged GPU-hours over the last {}",
                         format_duration(Seconds(tree.lookback_s()))));
  return 0;
}

Result<int> why(const Arguments& arguments) {
  proto::Request request;
  request.mutable_why()->set_job(TRY(named_job(arguments)));
  const proto::Response response = TRY(TRY(Client::connect()).ask(request, proto::Response::kExplanation));
  print_explanation(response.explanation(), arguments.has("--json"));
  return 0;
}

}  // namespace

Command share_command() {
  return {.name = "share",
          .summary = "show what each account is entitled to, has used and was owed",
          .options = {kJsonOption},
          .run = share,
          .examples =
              "  gpurota share\n"
              "  gpurota share --json"};
}

Command why_command() {
  return {.name = "why",
          .summary = "say why a job waits, and what would start it sooner",
          .options = {kJobArgument, kJsonOption},
          .run = why,
          .examples = "  gpurota why 41"};
}

}  // namespace gpurota::cli
