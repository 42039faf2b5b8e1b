// A job as JSON, the same for the command line and the API.
#pragma once

#include <string>

#include "proto/client.pb.h"
#include "scheduler/json/json.h"

namespace gpurota {

Json job_json(const proto::JobView& job);
Json::Object image_json(const proto::ImageInfo& image);
/// Null while nothing is under way.
Json progress_json(const proto::Progress& progress);

/// The owner's name, or the uid of one who has none.
std::string owner_of(const proto::JobView& job);

}  // namespace gpurota
