// A job as JSON, the same for the command line and the API.
#pragma once

#include "proto/client.pb.h"
#include "scheduler/json/json.h"

namespace gpurota {

Json job_json(const proto::JobView& job);
Json::Object image_json(const proto::ImageInfo& image);
/// Null while nothing is under way.
Json progress_json(const proto::Progress& progress);

}  // namespace gpurota
