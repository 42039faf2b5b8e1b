#include "tests/shim/job.h"

#include <algorithm>

#include "base/process.h"
#include "base/text.h"
#include "proto/control_page.h"

namespace gpurota::test {
namespace {

void* load(const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return handle;
}

/// The gate is the only futex here that is shared between processes, which makes its operation 0.
bool sleeps_at_gate(pid_t thread) {
  const std::string state = read_file(fmt::format("/proc/self/task/{}/syscall", thread)).value_or("");
  const auto words = split(state, " ");
  return words.size() > 2 && words[0] == std::to_string(SYS_futex) && words[2] == "0x0";
}

}  // namespace

bool is_job() { return std::getenv("GPUROTA_TEST_IS_JOB") != nullptr; }

void run_again_as_job(const std::vector<std::string>& settings, std::vector<std::string> launcher) {
  const TempDirectory directory = scratch();
  const std::string page = directory.path() + "/control";
  must(Gate::create(page, getuid(), getgid()));
  auto environment = current_environment();
  set_variable(environment, "GPUROTA_TEST_IS_JOB", "1");
  set_variable(environment, "LD_PRELOAD", GPUROTA_SHIM);
  set_variable(environment, control::kPathVariable, page);
  set_variable(environment, "GPUROTA_DEVICE_DIR", directory.path());
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    set_variable(environment, setting.substr(0, equals), setting.substr(equals + 1));
  }
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  const std::string filter = fmt::format("--gtest_filter={}.{}", test->test_suite_name(), test->name());
  launcher.insert(launcher.end(), {must(read_link("/proc/self/exe")), filter});
  const ProgramOutput output =
      must(run_program({.argv = launcher, .environment = environment}, kPatience * 4));
  EXPECT_EQ(output.exit_code, 0) << output.text;
  EXPECT_TRUE(contains(output.text, "[  PASSED  ] 1 test"));
}

Gate& gate() {
  static Gate gate = must(Gate::attach(std::getenv(control::kPathVariable)));
  return gate;
}

bool drains(Seconds timeout) {
  const Result<> result = gate().wait_drained({getpid()}, timeout);
  if (!result && result.error().os_code != ETIMEDOUT) throw std::runtime_error(result.error().message);
  return static_cast<bool>(result);
}

void* driver_handle() {
  static void* handle = load(GPUROTA_TEST_DRIVER);
  return handle;
}

void* symbol(const std::string& name) { return dlsym(driver_handle(), name.c_str()); }

TestDriver& driver() { return *reinterpret_cast<TestDriver* (*)()>(symbol("test_driver"))(); }

void* linked(const std::string& name) {
  static void* module = load(GPUROTA_LINKED_MODULE);
  return reinterpret_cast<void* (*)(const char*)>(dlsym(module, "linked_symbol"))(name.c_str());
}

void* ask(void* get_proc_address, const std::string& name, int version, uint64_t flags) {
  void* function = nullptr;
  reinterpret_cast<int (*)(const char*, void**, int, uint64_t, void*)>(get_proc_address)(
      name.c_str(), &function, version, flags, nullptr);
  return function;
}

int call(void* function, Word first, Word second) {
  return reinterpret_cast<AnyFunction*>(function)(first, second, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14,
                                                  0.5);
}

int call(void* function) {
  Word word = 0x1000;
  return call(function, reinterpret_cast<Word>(&word));
}

size_t count_arrivals(const std::string& function) {
  const std::lock_guard lock(driver().mutex);
  const auto& arrivals = driver().arrivals;
  return std::count_if(arrivals.begin(), arrivals.end(),
                       [&](const Arrival& arrival) { return arrival.function == function; });
}

Attempt::Attempt(std::function<void()> work) {
  const auto thread = std::make_shared<std::atomic<pid_t>>(0);
  done_ = std::async(std::launch::async, [thread, work = std::move(work)] {
    *thread = gettid();
    work();
  });
  EXPECT_TRUE(wait_until([&] { return !held() || sleeps_at_gate(*thread); }, kPatience));
}

Attempt::~Attempt() {
  if (done_.valid() && held()) (void)gate().open();
}

bool Attempt::held() const { return done_.wait_for(Seconds(0)) != std::future_status::ready; }

}  // namespace gpurota::test
