#include "ckpt/criu_run.h"

#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <string_view>

#include "base/files.h"
#include "base/text.h"
#include "ckpt/call_off.h"
#include "ckpt/image/criu_memory.h"
#include "ckpt/image/progress.h"
#include "ckpt/image/stream.h"
#include "ckpt/image/writer.h"
#include "ckpt/preload/contract.h"

namespace gpurota::ckpt {

using Kind = Setback::Kind;

namespace {

constexpr const char* kImageVariable = "GPUROTA_RESTORE_IMAGE";
constexpr const char* kGateVariable = "GPUROTA_RESTORE_GATE";
/// For CRIU to tidy up once its stream has been closed.
constexpr Seconds kGrace{120};

/// Serves CRIU, whose process is `criu`, for as long as `observer` allows.
using Stream = std::function<Result<>(int criu, const image::Observer& observer)>;

std::string log_of(const CriuRun& run, std::string_view verb) {
  return fmt::format("{}/{}.log", run.work, verb);
}

Setback setback_for(const Error& error) {
  return image::is_damage(error) ? Setback::damaged(error.message) : Setback(error);
}

image::Observer publish_to(image::ProgressFile& progress, const CriuRun& run) {
  return [&progress, work = run.work, deadline = monotonic_now() + run.timeout](Bytes done, Bytes) {
    progress.update(done);
    return monotonic_now() < deadline && !is_called_off(work);
  };
}

/// A socket's path must be short, so CRIU is started beside its own.
void use_stream(CriuRun& run) {
  run.options.argv.insert(run.options.argv.end(), {"--stream", "--images-dir", "."});
  run.options.prepare = [work = run.work, rest = std::move(run.options.prepare)] {
    return ::chdir(work.c_str()) == 0 && (!rest || rest());
  };
}

/// `if_killed` is what it means for the job that CRIU did not get to tidy up. Threads begin only once CRIU
/// has been forked, and have ended when this returns.
Attempt run_criu(CriuRun& run, const std::string& verb, Kind if_killed, image::ProgressFile& progress,
                 const Stream& stream) {
  const std::string log = log_of(run, verb);
  TRY(remove_tree(log));
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  if (!output) return fail_errno("cannot create a buffer for CRIU");
  run.options.argv.insert(run.options.argv.end(), {"--work-dir", run.work, "--log-file", verb + ".log"});
  run.options.descriptors.insert(run.options.descriptors.begin(), {{1, output.get()}, {2, output.get()}});
  run.options.prepare = [rest = std::move(run.options.prepare)] {
    return ::setsid() >= 0 && (!rest || rest());
  };
  const Process criu = TRY(spawn(run.options));
  run.subject.pids.push_back(criu.pid());
  HangWatch watch(run.subject);
  const image::Observer observer = [&, publish = publish_to(progress, run)](Bytes done, Bytes total) {
    watch.note_progress(done);
    return publish(done, total) && !watch.hangs();
  };
  const Result<> streamed = stream ? stream(criu.fd(), observer) : Result<>();
  wait_until([&] { return criu.ended(Seconds(1)) || watch.hangs(); }, stream ? kGrace : run.timeout);
  const bool ended = criu.ended();
  // A helper that it leaves would hold the supervisor's lock. A restored job is not in the group.
  ::kill(-criu.pid(), SIGKILL);
  const int exit_code = criu.reap();

  const std::string late = watch.hangs()
                               ? "CRIU hung, as it does when a process dies under it"
                               : fmt::format("CRIU did not end within {}", format_duration(run.timeout));
  if (!streamed && image::is_damage(streamed.error()) && if_killed != Kind::kLost)
    return setback_for(streamed.error());
  if (!ended) return Setback(if_killed, late);
  if (exit_code > 128)
    return Setback(if_killed, fmt::format("CRIU was killed by signal {}", exit_code - 128));
  if (!streamed && streamed.error().os_code == ECANCELED)
    return Setback(Kind::kPassing, is_called_off(run.work) ? called_off().message : late);
  if (!streamed && (exit_code == 0 || streamed.error().os_code != ENOTCONN)) return streamed.error();
  if (exit_code == 0) return {};
  ::lseek(output.get(), 0, SEEK_SET);
  const std::string said = read_file(log).value_or("") + read_all(output.get()).value_or("");
  const std::string cause = first_error(said);
  // As when the host runs out of memory, which says nothing against the job.
  const bool was_struck = cause.find("killed by signal 9:") != std::string::npos;
  return Setback(was_struck ? Kind::kPassing : Kind::kLasting,
                 fmt::format("CRIU failed: {} (see {})", cause, log));
}

/// CRIU opens its log before it touches the job. Last of all it writes its statistics, or logs its failure.
bool last_dump_was_cut_short(const CriuRun& run) {
  const auto log = read_file(log_of(run, "dump"));
  return log && !path_exists(run.work + "/stats-dump") && log->find("Dumping FAILED") == std::string::npos;
}

/// Where the kernel promises no more memory than it has, MAP_NORESERVE is no help.
bool overcommit_is_strict() { return trim(read_file("/proc/sys/vm/overcommit_memory").value_or("")) == "2"; }

Attempt restore_from_files(CriuRun& run, const std::string& directory, image::ProgressFile& progress) {
  run.options.argv.insert(run.options.argv.end(), {"--images-dir", directory});
  return run_criu(run, "restore", Kind::kPassing, progress, nullptr);
}

Attempt restore_from_copy(CriuRun& run, const image::Reader& reader, image::ProgressFile& progress) {
  const std::string copy = run.work + "/unpacked";
  TRY(remove_tree(copy));
  TRY(make_directories(copy, 0700));
  const auto unpacked = image::unpack(reader, copy, publish_to(progress, run));
  Attempt setback = unpacked ? restore_from_files(run, copy, progress) : setback_for(unpacked.error());
  (void)remove_tree(copy);
  return setback;
}

}  // namespace

std::string first_error(const std::string& log) {
  for (const std::string_view line : split(log, "\n")) {
    const size_t error = line.find("Error (");
    // Without CAP_SYS_RESOURCE it fails to raise its own limit, and carries on.
    if (error == std::string_view::npos || line.find("RLIMIT_NOFILE") != std::string_view::npos) continue;
    return std::string(trim(line.substr(line.find("):", error) + 2)));
  }
  return "it gave no reason";
}

Attempt run_dump(CriuRun run, const Draft& draft) {
  // A draft that was left behind means that CRIU's parent was killed.
  if (path_exists(draft.path) && last_dump_was_cut_short(run))
    return Setback(Kind::kLost, "CRIU was killed in the middle of a dump");
  for (const std::string& stale : {draft.path, log_of(run, "dump"), run.work + "/stats-dump"})
    TRY(remove_tree(stale));
  TRY(make_directories(draft.path, 0700));
  TRY(make_directories(run.work, 0700));
  image::ProgressFile progress(run.work, "storing", draft.expected);
  const auto writer = TRY(image::Writer::create(draft.path, draft.previous));
  Fd listener = TRY(image::listen_for_dump(run.work));
  if (run.options.environment) set_variable(*run.options.environment, kLendingVariable, "1");
  use_stream(run);
  const Stream stream = [&](int criu, const image::Observer& observer) {
    return image::capture(std::move(listener), criu, *writer, observer);
  };
  // CRIU injects code into the job, and one that is killed may leave that behind.
  if (Attempt setback = run_criu(run, "dump", Kind::kLost, progress, stream)) return setback;
  TRY(writer->finish(draft.manifest));
  return {};
}

Attempt run_restore(CriuRun run, const std::string& image) {
  const auto catalog = image::read_catalog(image);
  if (!catalog) return setback_for(catalog.error());
  if (!run.options.environment) return fail("CRIU was given no environment");
  set_variable(*run.options.environment, kImageVariable, image);
  image::ProgressFile progress(run.work, "restoring", {image::stream_bytes(*catalog)});
  if (catalog->version() == image::kPlainFormat) return restore_from_files(run, image, progress);

  const auto reader = image::Reader::open(image);
  if (!reader) return setback_for(reader.error());
  const auto streams = image::can_be_streamed(**reader);
  if (!streams) return setback_for(streams.error());
  if (!*streams || overcommit_is_strict()) return restore_from_copy(run, **reader, progress);

  image::RestoreSockets sockets = TRY(image::listen_for_restore(run.work));
  set_variable(*run.options.environment, kGateVariable, run.work);
  use_stream(run);
  return run_criu(run, "restore", Kind::kPassing, progress, [&](int criu, const image::Observer& observer) {
    return image::serve(std::move(sockets), criu, **reader, observer);
  });
}

Result<std::string> confirm_image() {
  if (const char* gate = std::getenv(kGateVariable)) TRY(image::pass_gate(gate));
  // A supervisor of the first release, whose program has been upgraded under it, leaves that to CRIU.
  for (const char* variable : {kImageVariable, "CRTOOLS_IMAGE_DIR"}) {
    if (const char* image = std::getenv(variable)) return std::string(image);
  }
  return fail("CRIU did not say what it restored");
}

}  // namespace gpurota::ckpt
