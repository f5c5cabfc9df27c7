#include "backends/cpu/isa.hpp"

#include <cstdlib>
#include <string>

#include "backends/cpu/blas.hpp"
#include "core/text.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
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

DotProduct detect_dot_product() {
#if defined(__x86_64__)
  if (best_isa() != Isa::Avx2) return DotProduct::None;
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl")) {
    return DotProduct::Avx512Vnni;
  }
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0;
  unsigned other = 0;
  if (__get_cpuid_count(7, 0, &eax, &other, &other, &other) != 0 && eax >= 1 &&
      __get_cpuid_count(7, 1, &eax, &other, &other, &other) != 0 && (eax & kAvxVnni) != 0) {
    return DotProduct::AvxVnni;
  }
#elif defined(__aarch64__) && defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) return DotProduct::Neon;
#endif
  return DotProduct::None;
}

struct Choice {
  Isa isa;
  DotProduct dot_product = DotProduct::None;
  bool blas = false;
};

Choice choose() {
  const char* const variable = std::getenv("ANEEXT_ISA");
  const std::string name = variable != nullptr ? variable : "";
#if defined(__APPLE__)
  if (name.empty()) return {best_isa(), detect_dot_product(), has_blas()};
#endif
  if (name.empty()) return {best_isa(), detect_dot_product()};
  if (name == "blas" && has_blas()) return {best_isa(), detect_dot_product(), true};
  if (name == isa_name(best_isa())) return {best_isa()};
  if (name == isa_name(Isa::Portable)) return {Isa::Portable};
  fail<InputError>("ANEEXT_ISA is ", quote(name), ": expected ", has_blas() ? "\"blas\" or " : "",
                   quote(isa_name(best_isa())),
                   best_isa() == Isa::Portable ? "" : " or \"portable\"", " on this machine");
}

const Choice& choice() {
  static const Choice chosen = choose();
  return chosen;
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

Isa active_isa() { return choice().isa; }

DotProduct active_dot_product() { return choice().dot_product; }

bool uses_blas() { return choice().blas; }

}  // namespace aneext::backends::cpu
