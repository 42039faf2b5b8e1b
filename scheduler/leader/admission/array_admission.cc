#include "scheduler/leader/admission/array_admission.h"

#include "proto/arrays.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/admission/log_paths.h"
#include "scheduler/leader/jobs/dependencies.h"

namespace gpurota::leader {
namespace {

/// Each member has its own copy, apart from the environment.
constexpr Bytes kLargestSpecs = mebibytes(32);

}  // namespace

Result<AdmittedArray> admit_array(const State& state, const proto::User& caller, const proto::Submit& asked) {
  const auto indices = proto::indices_in(asked.array().indices());
  if (!indices) return indices.error().within("--array");
  if (asked.spec().has_adoption()) return fail("an adopted process cannot be an array");
  if (asked.spec().has_terminal()) return fail("an array's members have no terminal; leave out --pty");
  TRY(check_room(state, indices->size()));
  const std::string pattern = asked.spec().output().empty() ? "gpurota-%A_%a.out" : asked.spec().output();
  Admitted admitted = TRY(admit(state, caller, asked.spec()));
  Job& model = admitted.job;

  AdmittedArray all{.notes = std::move(admitted.notes)};
  Array& array = all.array;
  array.set_id(model.id());
  array.set_submitted(model.submitted());
  *array.mutable_spec() = model.spec();
  array.mutable_spec()->set_output(pattern);
  *array.mutable_shape()->mutable_indices() = proto::ranges_of(*indices);
  array.mutable_shape()->set_limit(asked.array().limit());
  array.mutable_ends()->resize(indices->size());

  model.mutable_spec()->clear_environment();
  model.mutable_spec()->mutable_array()->set_job(array.id());
  model.mutable_spec()->mutable_array()->set_limit(asked.array().limit());
  if (asked.array().limit() > 0 || !model.spec().after().empty()) gate(model);
  size_t bytes = 0;
  for (const uint32_t index : *indices) {
    Job& member = all.members.emplace_back(model);
    member.set_id(member_id(array, all.members.size() - 1));
    member.mutable_spec()->mutable_array()->set_index(index);
    member.mutable_spec()->set_output(TRY(output_path(member.spec(), member.id(), pattern, 0)));
    bytes += member.spec().ByteSizeLong();
    if (bytes > kLargestSpecs.count)
      return fail("the members' commands take more than {}; put them in a script",
                  format_size(kLargestSpecs));
  }
  return all;
}

}  // namespace gpurota::leader
