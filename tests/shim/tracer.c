// Another library that stands in front of the driver, and has names that only look like the driver's.
#define _GNU_SOURCE
#include <dlfcn.h>

int traced_calls = 0;

/// Reaches the driver by RTLD_NEXT.
int cuGraphLaunch(void* graph, void* stream) {
  ++traced_calls;
  return ((int (*)(void*, void*))dlsym(RTLD_NEXT, "cuGraphLaunch"))(graph, stream);
}

/// Reaches the driver by its handle.
int cuGraphUpload(void* graph, void* stream) {
  ++traced_calls;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return ((int (*)(void*, void*))dlsym(driver, "cuGraphUpload"))(graph, stream);
}

int cudnnLaunchAsync(void) { return 7; }

/// The shim comes before this library, so a search that starts from the shim would find this again.
void* next_tracer_function(void) {
  void* volatile symbol = dlsym(RTLD_NEXT, "next_tracer_function");
  return symbol;
}
