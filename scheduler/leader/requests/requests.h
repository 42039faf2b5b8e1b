// One function for each request in client.proto. It answers the ticket, now or through a waiter, or else
// fails, having changed nothing, with the line that refuses the request.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// A token is a key in the ledger, and PostgreSQL fails a whole transaction over a long one.
constexpr size_t kLongestToken = 256;
/// A page of a list ends once it is this large.
constexpr size_t kPageBytes = size_t{1} << 20;
/// For orders about hosts and repairs.
constexpr int kMostTargets = 10000;
constexpr size_t kLongestOrderReason = 1024;

/// Calls the one for this request. Those for events, goodput and activity are in records/.
Result<> dispatch(State& state, Ticket ticket, const proto::Request& request);

// submit_requests.cc
Result<> submit(State& state, Ticket ticket, const proto::User& caller, const proto::Submit& request);
Result<> submit_groups(State& state, Ticket ticket, const proto::User& caller,
                       const proto::SubmitGroups& request);

// job_requests.cc
Result<> wait(State& state, Ticket ticket, JobId id);
Result<> cancel(State& state, Ticket ticket, const proto::User& caller, JobId id);
Result<> suspend(State& state, Ticket ticket, const proto::User& caller, const proto::Suspend& request);
Result<> resume(State& state, Ticket ticket, const proto::User& caller, JobId id);
Result<> checkpoint(State& state, Ticket ticket, const proto::User& caller, JobId id);
Result<> drop_image(State& state, Ticket ticket, const proto::User& caller, const proto::DropImage& request);

// host_requests.cc
Result<> order_hosts(State& state, Ticket ticket, const proto::User& caller, const proto::HostOrder& order);

// repair_requests.cc
Result<> order_repairs(State& state, Ticket ticket, const proto::User& caller,
                       const proto::RepairCommand& command);

// read_requests.cc
Result<> show(State& state, Ticket ticket, JobId id);
Result<> list_jobs(State& state, Ticket ticket, const proto::ListJobs& request);
Result<> list_history(State& state, Ticket ticket, const proto::ListHistory& request);
Result<> list_images(State& state, Ticket ticket, const proto::ListImages& request);
Result<> list_hosts(State& state, Ticket ticket);
Result<> why(State& state, Ticket ticket, JobId id);
Result<> preview(State& state, Ticket ticket, const proto::User& caller, const proto::Submit& request);
Result<> share(State& state, Ticket ticket);

// overview.cc
Result<> overview(State& state, Ticket ticket, const proto::AskOverview& request);

// budget_requests.cc
Result<> show_budgets(State& state, Ticket ticket, const proto::ShowBudgets& request);
Result<> apply_budgets(State& state, Ticket ticket, const proto::User& caller,
                       const proto::ApplyBudgets& request);
Result<> list_revisions(State& state, Ticket ticket, const proto::ListRevisions& request);

/// At the start: the ledger's latest budgets, or else the file at `seed_path`, if any, as the first revision.
Result<> load_budgets(State& state, const std::string& seed_path);

}  // namespace gpurota::leader
