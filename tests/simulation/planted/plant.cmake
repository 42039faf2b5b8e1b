# cmake -D ROOT=... -D FILE=... -D OUTPUT=... -P plant.cmake
# Copies one of the product's files, with bugs that planted_test.cc turns on by name.

file(READ ${ROOT}/${FILE} text)

# In `after`, BUG says whether this bug is on.
function(plant name file before after)
  if(NOT file STREQUAL FILE)
    return()
  endif()
  string(FIND "${text}" "${before}" first)
  string(FIND "${text}" "${before}" last REVERSE)
  if(first EQUAL -1 OR NOT first EQUAL last)
    message(FATAL_ERROR "${FILE} no longer has exactly one `${before}`; move the bug ${name} to where it now fits")
  endif()
  string(REPLACE BUG "gpurota::simulation::is_planted(\"${name}\")" after "${after}")
  string(REPLACE "${before}" "${after}" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

plant(AFailedParkFreesTheGpus agent/logic/finisher.cc
      "if (outcome_.setback) return failed("
      "if (outcome_.setback && !(BUG && step == proto::STEP_PARK)) return failed(")
plant(AKilledJobCountsAsCompleted agent/logic/finisher.cc
      "if (!outcome_.exit_code) return fall_back("
      "if (!outcome_.exit_code && BUG) return end_job(proto::STATE_COMPLETED, proto::ENDED_BY_EXIT, 0, cause);
       if (!outcome_.exit_code) return fall_back(")
plant(AFaultForgetsTheImage agent/logic/finisher.cc
      "if (job_.image() != 0) {"
      "if (job_.image() != 0 && !BUG) {")
plant(ALapsedLeaseFreezesNothing agent/lease.cc
      "const bool lapsed = "
      "const bool lapsed = !BUG && ")
plant(TheOldImageGoesBeforeTheNewIsMade agent/storage/local_images.cc
      "!(kept && "
      "!(kept && !(BUG && job.step() == proto::STEP_DUMP) && ")
plant(AWindowIsHalved scheduler/leader/planning/policy_terms.cc
      ".window = Seconds("
      ".window = Seconds((BUG ? 0.5 : 1) * ")
plant(AStintIsChargedTwice scheduler/leader/planning/policy_terms.cc
      "charges.push_back("
      "for (int times = BUG ? 2 : 1; times > 0; --times) charges.push_back(")
plant(AFailedCommitIsAnswered scheduler/leader/service.cc
      "Output undone(Output output, const Error& why) {"
      "Output undone(Output output, const Error& why) {
       if (BUG) return {output.messages, {}, {}, why};")
plant(ALostGoalIsNotSentAgain scheduler/leader/jobs/agent_reports.cc
      "send_assignment(state, job);"
      "if (!BUG) send_assignment(state, job);")

file(WRITE ${OUTPUT} "#include \"tests/simulation/planted/planted.h\"\n${text}")
