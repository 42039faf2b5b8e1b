// What a job loses when it goes back to an image or to its start, and giving that back if hardware is to
// blame.
//
// The work of each ended stint is kept until it is lost, so nothing can be lost, or given back, twice.
#pragma once

#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Whether the stint of the job's latest grant, which has ended, was ended by hardware or a fence.
bool is_hardware_fault(const State& state, const Job& job, const proto::Stint& stint);

/// Remembers a stint that has ended. If hardware ended it, the time after the fault is given back.
void keep_work(State& state, Job& job, const proto::Stint& stint, policy::Time began,
               const policy::Course& course, const std::vector<policy::UsageRecord>& charges);

/// For a job that is in no stint: counts the work that lies beyond what it would go on from as done again,
/// and says whether there was any. It may be called any number of times.
bool count_loss(State& state, Job& job);
/// The same, as the job leaves its host with only its shared images.
void count_loss_with_host(State& state, Job& job);

/// None of the job's work so far can be lost any more.
void forget_work(State& state, Job& job);

}  // namespace gpurota::leader
