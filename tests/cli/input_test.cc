// What users type: arguments, job options, and a cluster's settings.
#include <csignal>

#include "base/text.h"
#include "cli/job/checks.h"
#include "cli/job/names.h"
#include "cli/job/spec.h"
#include "cli/local/settings.h"
#include "tests/support/testing.h"

namespace gpurota::cli {
namespace {

using test::contains;
using test::error_of;
using test::must;
using Words = std::vector<std::string>;

Result<Arguments> parse(const Command& command, Words words) {
  return *TRY(parse_arguments(command, std::move(words)));
}

Result<Arguments> parse_job(Words words) {
  return parse({.name = "submit", .options = job_options(), .takes_program = true}, std::move(words));
}

Result<proto::JobSpec> spec_of(Words options) {
  options.insert(options.end(), {"-o", "/dev/null", "--", "true"});
  return read_job_spec(TRY(parse_job(std::move(options))));
}

Result<Settings> settings_of(Words words, const std::optional<Settings>& saved = std::nullopt) {
  return choose_settings(TRY(parse({.name = "up", .options = settings_options()}, std::move(words))), saved);
}

TEST(Arguments, TheProgramsWordsArePassedOnUntouched) {
  const Words program{"python", "-G", "8", "--help", "", "[a,b]", "--", "--mem=1", "++", "a b", "-"};
  for (Words words : {Words{"-G", "2", "--"}, Words{"-G2"}}) {
    words.insert(words.end(), program.begin(), program.end());
    const Arguments arguments = must(parse_job(words));
    EXPECT_EQ(arguments.program(), program);
    EXPECT_EQ(arguments.text("--gpus"), "2");
    EXPECT_FALSE(arguments.has("--mem"));
  }
}

TEST(Arguments, AValueIsKeptAsTypedAndTheLastOneCounts) {
  for (const std::string name : {"[a,b]", "-x", "", "a=b", "'q'"}) {
    EXPECT_EQ(must(parse_job({"-J", "first", "--job-name", name, "true"})).text("--job-name"), name);
  }
}

TEST(Arguments, AnEmptyValueAfterAnEqualsSignDoesNotSwallowTheNextWord) {
  const Arguments arguments = must(parse_job({"--account=", "echo", "--account="}));
  EXPECT_EQ(arguments.text("--account"), "");
  EXPECT_EQ(arguments.program(), (Words{"echo", "--account="}));
}

TEST(Arguments, EveryCommandCanBeDeclared) {
  for (const Command& command : all_commands()) {
    const auto arguments = parse_arguments(command, {"--no-such-option"});
    ASSERT_FALSE(arguments) << command.name;
    EXPECT_EQ(arguments.error().os_code, kRefusal);
  }
}

TEST(JobNames, APlainIdNeedsNoLeaderAndWhatHasNoIdIsRefused) {
  EXPECT_EQ(must(named_job(" 41\n")), 41U);
  for (const char* name : {"", "-1", "Train", "train.0", "_3", "4 1"}) {
    const auto id = named_job(name);
    ASSERT_TRUE(contains(error_of(id), fmt::format("'{}' is not a job id", name)));
    EXPECT_EQ(id.error().os_code, kRefusal);
  }
}

TEST(JobSpec, WhatWasNotGivenIsLeftToTheLeader) {
  const proto::JobSpec spec = must(spec_of({}));
  EXPECT_FALSE(spec.has_gpus() || spec.has_cpus() || spec.has_memory_bytes() || spec.has_min_runtime_s() ||
               spec.has_signal() || spec.has_grace_s());
  EXPECT_TRUE(must(spec_of({"--min-runtime", "0"})).has_min_runtime_s());
}

TEST(JobSpec, EveryOptionReachesItsField) {
  const auto words = split(
      "-G H100:4 -c 2.5 --mem 2G -A language/pretrain -J run7 -t 90 -w host3 --min-runtime 1h30m --class "
      "debug "
      "--priority -5 --on-preempt requeue --signal SIGUSR1 --grace 0:01:30 --deadline 2100-01-01T00:00Z",
      " ");
  const proto::JobSpec spec = must(spec_of({words.begin(), words.end()}));
  EXPECT_EQ(spec.gpus(), 4U);
  EXPECT_EQ(spec.gpu_type(), "h100");
  EXPECT_EQ(spec.cpus(), 2.5);
  EXPECT_EQ(spec.memory_bytes(), gibibytes(2).count);
  EXPECT_EQ(spec.account(), "language/pretrain");
  EXPECT_EQ(spec.name(), "run7");
  EXPECT_EQ(spec.time_limit_s(), 5400);
  EXPECT_EQ(spec.host(), "host3");
  EXPECT_EQ(spec.min_runtime_s(), 5400);
  EXPECT_EQ(spec.job_class(), proto::CLASS_DEBUG);
  EXPECT_EQ(spec.priority(), -5);
  EXPECT_EQ(spec.on_preempt(), proto::ON_PREEMPT_REQUEUE);
  EXPECT_EQ(spec.signal(), SIGUSR1);
  EXPECT_EQ(spec.grace_s(), 90);
  EXPECT_EQ(spec.deadline(), 4102444800);
}

TEST(JobSpec, ABadValueIsRefusedByItsOptionsName) {
  const std::vector<std::pair<std::string, Words>> cases{
      {"--gpus", {"", "-1", "1.5", "h100:", ":2", "two", "4294967296"}},
      {"--cpus-per-task", {"0", "-1", "nan", "inf", "many"}},
      {"--mem", {"0", "512", "2X"}},
      {"--min-runtime", {"10", "-1s", "soon"}},
      {"--class", {"urgent"}},
      {"--priority", {"1.5", "2147483648"}},
      {"--signal", {"0", "65", "SIG", "TERMINATE"}},
      {"--deadline", {"0", "5", "2001-01-01", "2100-02-30", "2100-01-01T25:00", "2100-01-01T10:00 noon"}}};
  for (const auto& [option, values] : cases) {
    for (const std::string& value : values) {
      const auto spec = spec_of({option, value});
      ASSERT_TRUE(contains(error_of(spec), option + ": ")) << value;
      EXPECT_EQ(spec.error().os_code, kRefusal);
    }
  }
}

TEST(JobSpec, ADeadlineIsADurationOrAMoment) {
  EXPECT_EQ(must(parse_deadline("36h", 1000)), 1000 + 36 * 3600);
  EXPECT_EQ(must(parse_deadline("1-00:00:00", 1000)), 1000 + 86400);
  EXPECT_EQ(must(parse_deadline("1970-01-02 03:00:05+02:00", 0)), 86400 + 3605);
  ::setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
  EXPECT_EQ(must(parse_deadline("2030-07-01T14:00", 0)), must(parse_deadline("2030-07-01T12:00Z", 0)));
  EXPECT_EQ(must(parse_deadline("2030-01-02", 0)), must(parse_deadline("2030-01-01T23:00Z", 0)));
  ::unsetenv("TZ");
  EXPECT_FALSE(parse_deadline({"2030-01-02\0x", 12}, 0));
}

TEST(JobSpec, DockerIsKnownBehindWrappersButNotAsAnArgument) {
  for (const char* line : {"docker run x", "/usr/bin/docker --context c container run x", "docker compose up",
                           "sudo -u u1 env A=b timeout 5m docker run x"}) {
    EXPECT_TRUE(starts_docker_container(split(line, " "))) << line;
  }
  EXPECT_TRUE(starts_docker_container({"bash", "-ec", "cd x && docker run y"}));
  for (const char* line : {"echo docker run", "docker pull x", "apptainer run docker://x",
                           "env -i echo docker run", "python -m docker run", "sh -c"}) {
    EXPECT_FALSE(starts_docker_container(split(line, " "))) << line;
  }
  EXPECT_FALSE(starts_docker_container({"sh", "-c", "echo docker run"}));
}

TEST(Settings, ComeBackAsTheyWereSaved) {
  const auto directory = test::scratch();
  const Settings settings =
      must(settings_of({"--simulated", "--hosts", "3", "--gpu-memory", "1.37G", "--budgets", "/a b/\xff.toml",
                        "--agent-option", "--x", "--agent-option", ""}));
  EXPECT_EQ(must(load_settings(directory.path())), std::nullopt);
  must(save_settings(directory.path(), settings));
  EXPECT_EQ(must(load_settings(directory.path())), settings);
}

TEST(Settings, MayBeRepeatedButNotContradicted) {
  const Settings saved = must(settings_of({"--simulated", "--gpus", "4", "--gpu-memory", "1G"}));
  EXPECT_EQ(must(settings_of({}, saved)), saved);
  EXPECT_EQ(must(settings_of({"--gpu-memory", "1024M", "--hosts", "1"}, saved)), saved);
  EXPECT_TRUE(contains(error_of(settings_of({"--gpus", "2"}, saved)), "--gpus differs"));
  EXPECT_TRUE(contains(error_of(settings_of({"--simulated"}, Settings{})), "--simulated differs"));
}

TEST(Settings, ANewerOrForeignFileIsRefused) {
  const auto directory = test::scratch();
  const auto error_for = [&](std::string_view text) {
    must(replace_file(settings_path(directory.path()), text));
    return error_of(load_settings(directory.path()));
  };
  EXPECT_TRUE(contains(error_for("gpurota-settings 2\n"), "newer"));
  EXPECT_TRUE(contains(error_for(""), "not written by"));
  EXPECT_TRUE(contains(error_for("gpurota-settings 1\n--colour red\n"), "damaged"));
}

}  // namespace
}  // namespace gpurota::cli
