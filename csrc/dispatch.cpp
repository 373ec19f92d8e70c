#include "dispatch.h"

namespace skerry {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#ifdef SKERRY_X86
  // These also check that the system saves the wider registers. F16C is older than AVX2.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    supported.push_back(&kAvx512Kernels);
  }
  if (avx2) supported.push_back(&kAvx2Kernels);
#endif
  supported.push_back(&kPortableKernels);
  return supported;
}

}  // namespace skerry
