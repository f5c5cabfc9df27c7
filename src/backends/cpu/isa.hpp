#pragma once

#include <cstdint>
#include <string_view>

// Each file in microkernels/ is built once per instruction set, and one is chosen at run time.
namespace aneext::backends::cpu {

enum class Isa : std::uint8_t { Portable, Avx2, Neon };

std::string_view isa_name(Isa isa);

/// The fastest instruction set that this machine has.
Isa best_isa();

/// `best_isa()`, unless the environment variable `ANEEXT_ISA` names another. It is fixed at the
/// first call. Throws `InputError` if the variable names one that the machine lacks.
Isa active_isa();

/// An instruction for products of bytes. Every Mac has NEON's, so there it is part of `Isa::Neon`.
enum class DotProduct : std::uint8_t { None, AvxVnni, Avx512Vnni, Neon };

/// The machine's, unless `ANEEXT_ISA` names an instruction set.
DotProduct active_dot_product();

/// Whether products of many rows go to BLAS: by default on a Mac, and where `ANEEXT_ISA` is "blas".
bool uses_blas();

}  // namespace aneext::backends::cpu

#if defined(__x86_64__)
#define ANEEXT_NATIVE_ISA avx2
#elif defined(__aarch64__)
#define ANEEXT_NATIVE_ISA neon
#else
#define ANEEXT_NATIVE_ISA portable
#endif

/// Declares a family of kernels, in `aneext::backends::cpu`. `Table` is a struct of function
/// pointers, which `name()` returns. The family's file in microkernels/ defines `const Table
/// name_table` in the namespace `ANEEXT_ISA`.
#define ANEEXT_KERNEL_FAMILY(Table, name)                                                   \
  namespace portable {                                                                      \
  extern const Table name##_table;                                                          \
  }                                                                                         \
  namespace ANEEXT_NATIVE_ISA {                                                             \
  extern const Table name##_table;                                                          \
  }                                                                                         \
  inline const Table& name(Isa isa = active_isa()) {                                        \
    return isa == Isa::Portable ? portable::name##_table : ANEEXT_NATIVE_ISA::name##_table; \
  }
