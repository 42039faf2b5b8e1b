// checkpoint, images and prepare-shutdown: the commands that make and tend images.
#include <algorithm>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/views/image.h"
#include "cli/views/job.h"

namespace gpurota::cli {

namespace {

constexpr Option kOnlyJob{"JOB", "", "only this job's"};
/// The agent answers these itself, and is not worth a long wait if it is away.
constexpr Patience kLocal{Seconds(10), std::nullopt};

Result<uint64_t> chosen_job(const Arguments& arguments) {
  return arguments.has("JOB") ? named_job(arguments) : Result<uint64_t>(0);
}

Json view_json(const proto::ImageView& view, Json::Object more) {
  Json::Object members{{"job", std::to_string(view.job())}, {"host", or_null(view.host())}};
  for (auto& member : image_json(view.image())) members.push_back(std::move(member));
  for (auto& member : more) members.push_back(std::move(member));
  return members;
}

Result<int> checkpoint(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  proto::Request request;
  request.mutable_checkpoint()->set_job(id);
  const proto::JobView job =
      TRY(TRY(Client::connect()).ask(request, proto::Response::kJob, kLasting, ProgressHints(id, Seconds(1))))
          .job();
  if (arguments.has("--json")) {
    print_json(job_json(job));
  } else if (job.images().empty()) {
    print_line(describe_state(job));
  } else {
    print_line(fmt::format("job {} is saved in image {}", id, describe_image(job.images(0))));
  }
  for (const std::string& note : job.notes()) print_hint(note);
  return 0;
}

Result<int> list(const Arguments& arguments) {
  proto::Request request;
  request.mutable_list_images()->set_job(TRY(chosen_job(arguments)));
  Client client = TRY(Client::connect());
  proto::ImageList all;
  do {
    const proto::ImageList page = TRY(client.ask(request, proto::Response::kImages)).images();
    all.mutable_images()->MergeFrom(page.images());
    request.mutable_list_images()->set_after(page.next());
  } while (request.list_images().after() != 0);
  if (arguments.has("--json")) {
    print_items(Json::array_of(all.images(), [](const auto& view) {
      return view_json(view, {{"user", view.user()}});
    }));
    return 0;
  }
  Table table({">JOB", "USER", ">IMAGE", "MADE", ">RAN", ">SIZE", ">WRITTEN", "HOST", "CURRENT", "COPIES"});
  for (const proto::ImageView& view : all.images()) {
    const proto::ImageInfo& image = view.image();
    table.add({std::to_string(view.job()), view.user(), std::to_string(image.number()),
               format_time(image.made()), format_duration(Seconds(image.ran_s())),
               format_size({image.bytes()}), format_size({image.written_bytes()}), view.host(),
               image.current() ? "yes" : "no", places_of(image)});
  }
  table.print();
  return 0;
}

Result<proto::ImageList> tend(const Arguments& arguments, proto::TendImages::Action action, bool dry_run) {
  proto::Request request;
  request.mutable_tend_images()->set_action(action);
  request.mutable_tend_images()->set_job(TRY(chosen_job(arguments)));
  request.mutable_tend_images()->set_dry_run(dry_run);
  return TRY(TRY(Client::connect()).ask(request, proto::Response::kImages, kLocal)).images();
}

Result<int> verify(const Arguments& arguments) {
  const proto::ImageList list = TRY(tend(arguments, proto::TendImages::VERIFY, false));
  if (list.images().empty() && arguments.has("JOB")) {
    return refuse("job {} has no image that you may check from this host; see `gpurota images list`",
                  TRY(named_job(arguments)));
  }
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.images(), [](const auto& view) {
      return view_json(view, {{"ok", view.damage().empty()}, {"damage", or_null(view.damage())}});
    }));
  } else {
    Table table({">JOB", ">IMAGE", "COPY", "RESULT"});
    for (const proto::ImageView& view : list.images()) {
      table.add({std::to_string(view.job()), std::to_string(view.image().number()), places_of(view.image()),
                 view.damage().empty() ? "ok" : view.damage()});
    }
    table.print();
  }
  const auto is_good = [](const proto::ImageView& view) { return view.damage().empty(); };
  return std::all_of(list.images().begin(), list.images().end(), is_good) ? 0 : 1;
}

Result<int> prune(const Arguments& arguments) {
  const bool dry_run = arguments.has("--dry-run");
  const proto::ImageList list = TRY(tend(arguments, proto::TendImages::PRUNE, dry_run));
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.images(), [](const proto::ImageView& view) {
      return Json::Object{{"job", std::to_string(view.job())},
                          {"number", view.image().number()},
                          {"copy", places_of(view.image())},
                          {"freed_bytes", view.freed_bytes()}};
    }));
    return 0;
  }
  Table table({">JOB", ">IMAGE", "COPY", ">FREED"});
  Bytes total;
  for (const proto::ImageView& view : list.images()) {
    table.add({std::to_string(view.job()), std::to_string(view.image().number()), places_of(view.image()),
               format_size({view.freed_bytes()})});
    total += Bytes{view.freed_bytes()};
  }
  if (!list.images().empty()) table.print();
  print_line(fmt::format("{} {}", dry_run ? "would free" : "freed", format_size(total)));
  return 0;
}

Result<int> drop(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  const auto number = static_cast<uint64_t>(TRY(arguments.integer("IMAGE", 1, INT64_MAX)).value_or(0));
  proto::Request request;
  request.mutable_drop_image()->set_job(id);
  request.mutable_drop_image()->set_number(number);
  const proto::JobView job = TRY(TRY(Client::connect()).ask(request, proto::Response::kJob, kLasting)).job();
  if (!job.images().empty() && job.images(0).number() == number)
    return refuse("{} has kept image {}: its agent is older than this command, or has no other", job.host(),
                  number);
  if (arguments.has("--json")) {
    print_json(job_json(job));
  } else {
    print_line(job.images().empty()
                   ? describe_state(job)
                   : fmt::format("job {} goes on from image {}", id, describe_image(job.images(0))));
  }
  if (job.held()) print_hint(fmt::format("it is held until `gpurota resume {}`", id));
  return 0;
}

Result<int> prepare_shutdown(const Arguments& /*arguments*/) {
  proto::Request request;
  request.mutable_shut_down();
  const auto done = TRY(Client::connect()).ask(request, proto::Response::kDone, kLocal);
  if (!done && done.error().os_code == kRefusal && done.error().message.starts_with("job ")) {
    print_hint(done.error().message);
    return 1;
  }
  TRY(done);
  print_line("no job runs on this host, and it takes none until its agent is restarted");
  return 0;
}

}  // namespace

Command checkpoint_command() {
  return {.name = "checkpoint",
          .summary = "save a job in an image, and let it run on",
          .options = {kJobArgument, kJsonOption},
          .run = checkpoint,
          .examples = "  gpurota checkpoint 41\n  gpurota submit --checkpoint-every 30m -- python train.py"};
}

Command images_list_command() {
  return {.name = "images list",
          .summary = "list the images of jobs that have not ended",
          .options = {kOnlyJob, kJsonOption},
          .run = list,
          .examples = "  gpurota images list\n  gpurota images list 41 --json"};
}

Command images_verify_command() {
  return {.name = "images verify",
          .summary = "read the images on this host and in its shared tier; exits 1 if one is damaged",
          .options = {kOnlyJob, kJsonOption},
          .run = verify,
          .examples = "  gpurota images verify 41\n  sudo gpurota images verify"};
}

Command images_prune_command() {
  return {.name = "images prune",
          .summary = "delete the images that no job needs, on this host and in its shared tier",
          .options = {kOnlyJob, {"--dry-run", "", "only say what would be deleted"}, kJsonOption},
          .run = prune,
          .examples = "  sudo gpurota images prune --dry-run\n  sudo gpurota images prune"};
}

Command images_drop_command() {
  return {.name = "images drop",
          .summary = "give up a stored job's newest image, and go back to the one before",
          .options = {kJobArgument,
                      {"IMAGE", "", "its number, from `gpurota images list`", Option::kRequired},
                      kJsonOption},
          .run = drop,
          .examples = "  gpurota images drop 41 7 && gpurota resume 41"};
}

Command prepare_shutdown_command() {
  return {.name = "prepare-shutdown",
          .summary = "store every job on this host, whatever its window, before the host goes down",
          .options = {},
          .run = prepare_shutdown,
          .examples = "  sudo gpurota prepare-shutdown && sudo reboot"};
}

}  // namespace gpurota::cli
