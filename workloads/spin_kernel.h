// A kernel that only takes time: one thread watches the GPU's clock.
#pragma once

namespace gpurota::spin {

inline constexpr const char* kKernel = "gpurota_spin";

inline constexpr const char* kPtx = R"(
.version 6.3
.target sm_50
.address_size 64

.visible .entry gpurota_spin(.param .u64 nanoseconds)
{
  .reg .pred %early;
  .reg .u64 %now, %until;
  mov.u64 %now, %globaltimer;
  ld.param.u64 %until, [nanoseconds];
  add.u64 %until, %until, %now;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %until;
  @%early bra again;
  ret;
}
)";

}  // namespace gpurota::spin
