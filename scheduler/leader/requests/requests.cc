#include "scheduler/leader/requests/requests.h"

#include "proto/framing.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/event_log.h"
#include "scheduler/leader/records/goodput.h"

namespace gpurota::leader {

Result<> dispatch(State& state, Ticket ticket, const proto::Request& request) {
  using proto::Request;
  if (request.version() > proto::kProtocolVersion) {
    return fail("this command speaks protocol {}, but the leader speaks {}; upgrade the leader",
                request.version(), proto::kProtocolVersion);
  }
  const proto::User& caller = request.caller();
  switch (request.kind_case()) {
    case Request::kSubmit:
      return submit(state, ticket, caller, request.submit());
    case Request::kSubmitGroups:
      return submit_groups(state, ticket, caller, request.submit_groups());
    case Request::kListJobs:
      return list_jobs(state, ticket, request.list_jobs());
    case Request::kShow:
      return show(state, ticket, request.show().job());
    case Request::kWait:
      return wait(state, ticket, request.wait().job());
    case Request::kCancel:
      return cancel(state, ticket, caller, request.cancel().job());
    case Request::kSuspend:
      return suspend(state, ticket, caller, request.suspend());
    case Request::kResume:
      return resume(state, ticket, caller, request.resume().job());
    case Request::kCheckpoint:
      return checkpoint(state, ticket, caller, request.checkpoint().job());
    case Request::kDropImage:
      return drop_image(state, ticket, caller, request.drop_image());
    case Request::kListImages:
      return list_images(state, ticket, request.list_images());
    case Request::kHostOrder:
      return order_hosts(state, ticket, caller, request.host_order());
    case Request::kRepair:
      return order_repairs(state, ticket, caller, request.repair());
    case Request::kListHosts:
      return list_hosts(state, ticket);
    case Request::kPreview:
      return preview(state, ticket, caller, request.preview());
    case Request::kWhy:
      return why(state, ticket, request.why().job());
    case Request::kGoodput:
      return show_goodput(state, ticket, request.goodput());
    case Request::kOverview:
      return overview(state, ticket, request.overview());
    case Request::kActivity:
      return show_activity(state, ticket, request.activity());
    case Request::kShare:
      return share(state, ticket);
    case Request::kListHistory:
      return list_history(state, ticket, request.list_history());
    case Request::kShowBudgets:
      return show_budgets(state, ticket, request.show_budgets());
    case Request::kApplyBudgets:
      return apply_budgets(state, ticket, caller, request.apply_budgets());
    case Request::kListEvents:
      return list_events(state, ticket, request.list_events());
    case Request::kAwaitEvent:
      return await_event(state, ticket, request.await_event());
    case Request::kListRevisions:
      return list_revisions(state, ticket, request.list_revisions());
    default:
      return fail("the leader does not know this request; upgrade it");
  }
}

}  // namespace gpurota::leader
