#include "proto/names.h"

#include "proto/client.pb.h"

namespace gpurota::proto {

std::string name_of(HostState state) { return word_of(HostState_Name(state), "HOST_"); }

}  // namespace gpurota::proto
