#include "backends/cpu/isa.hpp"

#include <cstdlib>

#include "core/text.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace aneext::backends::cpu {
namespace {

Isa detect_isa() {
#if defined(__x86_64__)
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool usable = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return usable ? Isa::Avx2 : Isa::Portable;
#elif defined(__aarch64__)
  return Isa::Neon;
#else
  return Isa::Portable;
#endif
}

Isa requested_isa() {
  const char* name = std::getenv("ANEEXT_ISA");
  if (name == nullptr || *name == '\0' || name == isa_name(best_isa())) return best_isa();
  if (name == isa_name(Isa::Portable)) return Isa::Portable;
  fail<InputError>("ANEEXT_ISA is ", quote(name), ": expected ", quote(isa_name(best_isa())),
                   best_isa() == Isa::Portable ? "" : " or \"portable\"", " on this machine");
}

}  // namespace

std::string_view isa_name(Isa isa) {
  if (isa == Isa::Portable) return "portable";
  return isa == Isa::Avx2 ? "avx2" : "neon";
}

Isa best_isa() {
  static const Isa isa = detect_isa();
  return isa;
}

Isa active_isa() {
  static const Isa isa = requested_isa();
  return isa;
}

}  // namespace aneext::backends::cpu
