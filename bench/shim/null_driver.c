// A driver that does nothing, so that all of a call's time beyond the call itself is the shim's.

int cuLaunchKernel(void) { return 0; }

/// The same function, under a name that the shim leaves alone.
int ungated_launch(void) __attribute__((alias("cuLaunchKernel")));

int cuGetProcAddress_v2(const char* name, void** function) {
  (void)name;
  *function = (void*)cuLaunchKernel;
  return 0;
}
