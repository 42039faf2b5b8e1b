// Every way to the driver leads through the gate, and nothing else is disturbed.
#include <csignal>
#include <map>

#include "base/process.h"
#include "base/text.h"
#include "tests/shim/job.h"

namespace gpurota::test {
namespace {

using shim::Kind;

std::vector<std::string> symbols_that_wait() {
  std::vector<std::string> names;
#define GPUROTA_SYMBOL(symbol) \
  if (waits_at_gate(shim::kind_of(#symbol))) names.emplace_back(#symbol);
  GPUROTA_EVERY_SYMBOL
  return names;
}

void expect_arguments_intact() {
  for (const Arrival& arrival : driver().arrivals) {
    for (Word index = 1; index < arrival.words.size(); ++index) {
      ASSERT_EQ(arrival.words[index], index + 1) << arrival.function;
    }
    ASSERT_EQ(arrival.real, 0.5) << arrival.function;
  }
}

/// `functions` has the name under which the driver should record each call.
void expect_gated(const std::map<std::string, void*>& functions) {
  must(gate().close());
  std::vector<Attempt> attempts;
  for (const auto& [name, function] : functions) {
    ASSERT_NE(function, nullptr) << name;
    EXPECT_TRUE(attempts.emplace_back(function).held()) << name;
    EXPECT_EQ(count_arrivals(name), 0) << name;
  }
  must(gate().open());
  for (const Attempt& attempt : attempts) ASSERT_TRUE(attempt.finishes());
  // Once more, now by the path of an open gate.
  driver().result = 719;
  for (const auto& [name, function] : functions) {
    EXPECT_EQ(call(function), 719) << name;
    EXPECT_EQ(count_arrivals(name), 2) << name;
  }
  expect_arguments_intact();
}

void expect_whole_table_gated(void* (*find)(const std::string&)) {
  std::map<std::string, void*> functions;
  for (const std::string& name : symbols_that_wait()) functions[name] = find(name);
  expect_gated(functions);
}

void* look_up_from_module(void* handle, const char* name) {
  void* function = dlsym(dlopen(GPUROTA_LINKED_MODULE, RTLD_NOW), "look_up_from_here");
  return reinterpret_cast<void* (*)(void*, const char*)>(function)(handle, name);
}

size_t count_threads() { return must(list_directory("/proc/self/task")).size(); }

TEST(Routes, LinkingIsGated) {
  AS_JOB();
  expect_whole_table_gated(linked);
}

TEST(Routes, DlsymOnTheDriverIsGated) {
  AS_JOB();
  expect_whole_table_gated(symbol);
}

TEST(Routes, DefaultAndNextAreGatedWithAGlobalDriver) {
  AS_JOB();
  ASSERT_NE(dlopen(GPUROTA_TEST_DRIVER, RTLD_NOW | RTLD_GLOBAL), nullptr);
  expect_gated({{"cuLaunchKernel", dlsym(RTLD_DEFAULT, "cuLaunchKernel")},
                {"cuGraphLaunch", dlsym(RTLD_NEXT, "cuGraphLaunch")},
                {"cuMemcpy", dlsym(dlopen(nullptr, RTLD_NOW), "cuMemcpy")}});
}

TEST(Routes, DefaultAndNextAreGatedInAModuleWithALocalDriver) {
  AS_JOB();
  driver_handle();
  expect_gated({{"cuLaunchKernel", look_up_from_module(RTLD_DEFAULT, "cuLaunchKernel")},
                {"cuGraphLaunch", look_up_from_module(RTLD_NEXT, "cuGraphLaunch")}});
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "cuLaunchKernel"), nullptr) << "the driver is the module's alone";
  EXPECT_EQ(dlsym(RTLD_NEXT, "cuLaunchKernel"), nullptr);
}

TEST(Routes, GetProcAddressIsGatedHoweverItWasFound) {
  AS_JOB();
  void* first = symbol("cuGetProcAddress_v2");
  const std::vector<void*> askers = {first,
                                     symbol("cuGetProcAddress"),
                                     linked("cuGetProcAddress"),
                                     linked("cuGetProcAddress_v2"),
                                     ask(first, "cuGetProcAddress", 11030),
                                     ask(ask(first, "cuGetProcAddress"), "cuGetProcAddress")};
  std::map<std::string, void*> functions;
  for (int version = 0; void* asker : askers) {
    ++version;
    for (const uint64_t flags : {0, 2}) {
      functions[query_label("cuLaunchKernel", version, flags)] = ask(asker, "cuLaunchKernel", version, flags);
    }
  }
  expect_gated(functions);
  EXPECT_EQ(ask(first, ""), nullptr);
}

TEST(Routes, NvidiasCudartGetsGatedFunctionsOfTheRightVariant) {
  REQUIRE_OR_SKIP(path_exists(GPUROTA_CUDART), "libcudart is not installed; scripts/build --full fetches it");
  AS_JOB();
  must(gate().open());
  driver_handle();
  void* cudart = dlopen(GPUROTA_CUDART, RTLD_NOW);
  ASSERT_NE(cudart, nullptr) << dlerror();
  // It fills its table and then gives up, since the test driver has no private export table.
  int count = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(cudart, "cudaGetDeviceCount"))(&count);
  std::map<std::string, void*> gated;
  for (const Query& query : driver().queries) {
    Dl_info place;
    const bool is_in_its_table = dladdr(query.destination, &place) != 0;
    const Kind kind = shim::kind_of(split(query.label, " ")[0]);
    EXPECT_NE(kind, Kind::kUnknown) << query.label;
    if (!is_in_its_table) continue;
    EXPECT_EQ(*query.destination == query.answer, kind == Kind::kNone) << query.label;
    if (waits_at_gate(kind)) gated[query.label] = *query.destination;
  }
  EXPECT_GT(gated.size(), 100);
  driver().arrivals.clear();
  expect_gated(gated);
}

TEST(Routes, ANewerDriversFunctionsAreGatedAndCounted) {
  AS_JOB();
  expect_gated({{"cuLaunchKernel_v9_ptsz", symbol("cuLaunchKernel_v9_ptsz")},
                {"cuLaunchSomethingNew", symbol("cuLaunchSomethingNew")},
                {query_label("cuMemShuffleAsync", 14000, 2),
                 ask(symbol("cuGetProcAddress_v2"), "cuMemShuffleAsync", 14000, 2)}});
  must(gate().close());
  ASSERT_TRUE(drains());
  EXPECT_EQ(must(gate().unknown_calls()), 4) << "two calls each; a new version of a known function is known";
}

TEST(Routes, OtherFunctionsPassAClosedGate) {
  AS_JOB();
  for (const char* name : {"cuStreamQuery", "cuStreamDestroy_v2", "cuCtxDestroy_v2", "cuStreamEndCapture"}) {
    EXPECT_FALSE(Attempt(symbol(name)).held()) << name;
    EXPECT_EQ(count_arrivals(name), 1);
  }
}

TEST(Routes, AskingTwiceGivesTheSameFunction) {
  AS_JOB();
  void* first = symbol("cuLaunchKernel");
  for (int repeat = 0; repeat < 2000; ++repeat) ASSERT_EQ(symbol("cuLaunchKernel"), first);
  EXPECT_EQ(dlerror(), nullptr);
}

TEST(Lookup, AProcessWithoutTheDriverDoesNotAppearToHaveOne) {
  AS_JOB();
  for (void* handle : {RTLD_DEFAULT, RTLD_NEXT, dlopen(nullptr, RTLD_NOW)}) {
    for (const char* name : {"cuInit", "cuLaunchKernel", "cuGetProcAddress_v2"}) {
      EXPECT_EQ(dlsym(handle, name), nullptr) << name;
      const char* error = dlerror();
      EXPECT_TRUE(contains(error != nullptr ? error : "", name));
    }
  }
}

TEST(Lookup, NextStartsFromTheCallerAndNotFromTheShim) {
  AS_JOB("LD_PRELOAD=" GPUROTA_SHIM ":" GPUROTA_TRACER);
  const auto next_from_tracer = reinterpret_cast<void* (*)()>(dlsym(RTLD_NEXT, "next_tracer_function"));
  ASSERT_NE(next_from_tracer, nullptr);
  EXPECT_EQ(next_from_tracer(), nullptr);
  EXPECT_EQ(next_from_tracer(), nullptr) << "the answer does not depend on earlier ones";
  EXPECT_EQ(look_up_from_module(RTLD_DEFAULT, "test_driver"), symbol("test_driver"));
}

TEST(Lookup, OnlyTheDriversOwnFunctionsAreReplaced) {
  AS_JOB();
  driver_handle();
  void* tracer = dlopen(GPUROTA_TRACER, RTLD_NOW);
  for (const char* name : {"cudnnLaunchAsync", "cuGraphLaunch"}) {
    Dl_info place;
    ASSERT_NE(dladdr(dlsym(tracer, name), &place), 0);
    EXPECT_STREQ(place.dli_fname, GPUROTA_TRACER) << name;
  }
}

void expect_traced_and_gated() {
  ASSERT_NE(dlopen(GPUROTA_TEST_DRIVER, RTLD_NOW | RTLD_GLOBAL), nullptr);
  for (const char* name : {"cuGraphLaunch", "cuGraphUpload"}) {
    must(gate().close());
    const Attempt attempt(linked(name));
    EXPECT_TRUE(attempt.held()) << name;
    must(gate().open());
    ASSERT_TRUE(attempt.finishes());
    EXPECT_EQ(count_arrivals(name), 1);
  }
  EXPECT_EQ(*static_cast<int*>(dlsym(RTLD_DEFAULT, "traced_calls")), 2);
}

TEST(Lookup, ATracerAfterTheShimSeesEachCallOnce) {
  AS_JOB("LD_PRELOAD=" GPUROTA_SHIM ":" GPUROTA_TRACER);
  expect_traced_and_gated();
}

TEST(Lookup, ATracerBeforeTheShimSeesEachCallOnce) {
  AS_JOB("LD_PRELOAD=" GPUROTA_TRACER ":" GPUROTA_SHIM);
  expect_traced_and_gated();
}

TEST(Quiet, WithNoControlPageCallsAreOnlyForwarded) {
  AS_JOB("GPUROTA_CONTROL_PAGE=");
  EXPECT_EQ(call(linked("cuInit")), 0);
  EXPECT_EQ(call(linked("cuLaunchKernel")), 0);
  EXPECT_EQ(count_arrivals("cuLaunchKernel"), 1);
  Dl_info place;
  ASSERT_NE(dladdr(symbol("cuLaunchKernel"), &place), 0);
  EXPECT_STREQ(place.dli_fname, GPUROTA_TEST_DRIVER);
  void* answer = ask(linked("cuGetProcAddress_v2"), "cuLaunchKernel");
  EXPECT_EQ(answer, driver().queries.back().answer);
  EXPECT_EQ(count_threads(), 1);
}

TEST(Quiet, AnUnusablePageIsReportedOnceAndTheProgramRuns) {
  AS_JOB("GPUROTA_CONTROL_PAGE=/dev/null");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(call(symbol("cuInit")), 0);
  EXPECT_EQ(call(symbol("cuLaunchKernel")), 0);
  const std::string said = ::testing::internal::GetCapturedStderr();
  EXPECT_TRUE(contains(said, "cannot be paused"));
  EXPECT_EQ(split(said, "\n").size(), 1);
}

TEST(Quiet, AProgramThatUsesNoCudaHasNoThreadAndNoPage) {
  AS_JOB();
  EXPECT_EQ(count_threads(), 1);
  EXPECT_FALSE(contains(must(read_file("/proc/self/maps")), std::getenv("GPUROTA_CONTROL_PAGE")));
  const auto shell = must(run_program({.argv = {"/bin/sh", "-c", "echo a | tr a b; exit 3"}}, kPatience));
  EXPECT_EQ(shell.text, "b\n");
  EXPECT_EQ(shell.exit_code, 3);
}

TEST(Quiet, SignalsStayTheProgramsOwn) {
  AS_JOB();
  must(gate().open());
  call(symbol("cuInit"));
  for (int number = 1; number < SIGRTMAX; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    EXPECT_EQ(action.sa_handler, SIG_DFL) << number;
  }
  // If the shim's thread could take this signal, it would end the process.
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  sigprocmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGUSR1);
  EXPECT_EQ(sigwaitinfo(&wanted, nullptr), SIGUSR1);
}

}  // namespace
}  // namespace gpurota::test
