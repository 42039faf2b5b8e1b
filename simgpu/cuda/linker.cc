// The run-time linker. It takes only PTX, and what it calls a cubin is that PTX, which simgpu loads.
#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {
namespace {

using Links = Handles<CUlinkState, std::string>;

}  // namespace

CUresult cuLinkCreate_v2(unsigned /*options*/, CUjit_option*, void**, CUlinkState* link) {
  ENTER_CONTEXT();
  return give(link, the<Links>().add(std::make_shared<std::string>()));
}

CUresult cuLinkAddData_v2(CUlinkState link, CUjitInputType type, void* data, size_t size,
                          const char* /*name*/, unsigned /*options*/, CUjit_option*, void**) {
  ENTER();
  std::shared_ptr<std::string> image;
  CU_TRY(the<Links>().find(link, image));
  if (data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (type != CU_JIT_INPUT_PTX) return CUDA_ERROR_NOT_SUPPORTED;
  const auto* text = static_cast<const char*>(data);
  image->append(text, strnlen(text, size)).push_back('\n');
  return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState link, void** cubin, size_t* size) {
  ENTER();
  std::shared_ptr<std::string> image;
  CU_TRY(the<Links>().find(link, image));
  give(size, image->size() + 1);
  return give(cubin, image->data());
}

CUresult cuLinkDestroy(CUlinkState link) {
  ENTER();
  return the<Links>().remove(link);
}

}  // namespace gpurota::simgpu
