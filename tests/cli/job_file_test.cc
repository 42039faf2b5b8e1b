// Job files.
#include "cli/job/file.h"

#include <algorithm>
#include <string>
#include <vector>

#include "cli/job/spec.h"
#include "tests/support/testing.h"

namespace gpurota::cli {
namespace {

using test::contains;
using test::error_of;
using test::must;
using Words = std::vector<std::string>;

Result<JobFile> read(const std::string& text, Words flags = {}) {
  const auto arguments = TRY(parse_arguments({.name = "submit", .options = job_options()}, std::move(flags)));
  return parse_job_file("output = '/dev/null'\n" + text, "dir/serve.toml", *arguments);
}

constexpr const char* kServers = R"(
min_runtime = "2h"
retries = 3
env = { A = "top", B = 2 }
[groups.prefill]
command = ["true", 1]
gpus = "H100:4"
Retries = 0
[groups.decode]
command = "true && true"
gpu-type = "a100"
replicas = 3
cpus = 1.5
time = 90
rewind_files = true
env.A = "own"
)";

TEST(JobFile, GroupsKeepTheirOrderAndTakeDefaultsFromTheTop) {
  const proto::SubmitGroups job = must(read(kServers)).request;
  EXPECT_EQ(job.name(), "serve");
  const proto::JobSpec& prefill = job.groups(0).spec();
  const proto::JobSpec& decode = job.groups(1).spec();
  EXPECT_EQ(Words(prefill.argv().begin(), prefill.argv().end()), (Words{"true", "1"}));
  EXPECT_EQ(std::tuple(prefill.gpus(), prefill.gpu_type(), prefill.retries(), job.groups(0).replicas()),
            std::tuple(4, "h100", 0, 1));
  EXPECT_EQ(std::tuple(decode.gpu_type(), decode.retries(), decode.cpus(), job.groups(1).replicas()),
            std::tuple("a100", 3, 1.5, 3));
  EXPECT_EQ(std::tuple(decode.min_runtime_s(), decode.time_limit_s(), decode.rewind_files(), decode.argv(1)),
            std::tuple(7200, 5400, true, "-c"));
  const auto& variables = decode.environment();
  EXPECT_EQ(Words(variables.end() - 2, variables.end()), (Words{"B=2", "A=own"}));
  EXPECT_EQ(std::count(variables.begin(), variables.end(), "A=top"), 0);
}

TEST(JobFile, FlagsGoBeforeTheFile) {
  const proto::SubmitGroups job = must(read(kServers, {"--retries", "9", "-J", "trial"})).request;
  EXPECT_EQ(job.name(), "trial");
  EXPECT_EQ(job.groups(0).spec().retries(), 9);
}

TEST(JobFile, GroupsMayBeAListAndASingleOneNeedsNoHeading) {
  EXPECT_EQ(must(read("[[groups]]\nname = 'a'\ncommand = 'true'")).request.groups(0).name(), "a");
  EXPECT_EQ(must(read("command = 'true'\nreplicas = 4")).request.groups(0).replicas(), 4);
}

TEST(JobFile, AMistakeNamesItsLine) {
  const std::string group = "[groups.a]\ncommand = 'true'\n";
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {group + "replica = 2", ":4: unknown key 'replica'; the nearest is 'replicas'"},
      {group + "replicas = 0", ":4: replicas must be"},
      {group + "mem = 'lots'", ":4: mem: "},
      {group + "gpus = 'h100:'", ":4: gpus: "},
      {group + "gpus = 'h100:1'\ngpu_type = 'a100'", ":5: gpu_type differs"},
      {group + "share_gpu = 'maybe'", ":4: share_gpu: "},
      {group + "min_runtime = '1h'", ":4: min_runtime holds for the whole job"},
      {group + "cpus = 1\ncpus-per-task = 2", ":5: cpus is given twice"},
      {group + R"(env = { "A\u0000" = 1 })", R"(:4: 'A\x00' cannot be the name of a variable)"},
      {group + "env = 'A=1'", ":4: env is a table"},
      {group + "output = '/no/such/place/x'", ":4: output: cannot write"},
      {"grace = 5\n" + group, ":2: grace: "},
      {"[groups.a]\ngpus = 1", ":2: group 'a' has no command"},
      {"[groups.a]\ncommand = ['no-such-program']", ":3: command: cannot run"},
      {"[groups.a]\ncommand = 'docker run x'", ":3: command: `docker run`"},
      {"[group.a]\ncommand = 'true'", ":2: unknown key 'group'; the nearest is 'groups'"},
      {"version = 2\nnew_key = 1", ":2: the file has version 2"},
      {"name = ", ":2: not valid TOML"},
      {"", ":1: there are no groups"}};
  for (const auto& [text, message] : mistakes)
    EXPECT_TRUE(contains(error_of(read(text)), "dir/serve.toml" + message));
}

TEST(JobFile, TheLeadersRefusalOfAGroupGetsItsLine) {
  EXPECT_EQ(must(read(kServers)).locate(refuse("group 'decode': no")).message,
            "dir/serve.toml:10: group 'decode': no");
}

}  // namespace
}  // namespace gpurota::cli
