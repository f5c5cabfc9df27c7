#include "backends/cpu/blas.hpp"

#include <dlfcn.h>

namespace aneext::backends::cpu {
namespace {

// From cblas.h and Accelerate's thread_api.h.
constexpr int kRowMajor = 101;
constexpr int kNoTranspose = 111;
constexpr unsigned kSingleThreaded = 1;

struct Blas {
  void (*sgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                const float* a, int lda, const float* b, int ldb, float beta, float* c,
                int ldc) = nullptr;
  // Accelerate's, for the calling thread.
  unsigned (*get_threading)() = nullptr;
  int (*set_threading)(unsigned) = nullptr;
};

Blas load_blas() {
#if defined(__APPLE__)
  void* const library =
      dlopen("/System/Library/Frameworks/Accelerate.framework/Accelerate", RTLD_LAZY);
#elif defined(ANEEXT_DOUBLE)
  void* const library = dlopen("libopenblas.so.0", RTLD_LAZY);
#else
  void* const library = nullptr;
#endif
  if (library == nullptr) return {};
  // The first has the same 32-bit interface as the second, which Apple has deprecated.
  void* const newer = dlsym(library, "cblas_sgemm$NEWLAPACK");
  return {reinterpret_cast<decltype(Blas::sgemm)>(newer ? newer : dlsym(library, "cblas_sgemm")),
          reinterpret_cast<decltype(Blas::get_threading)>(dlsym(library, "BLASGetThreading")),
          reinterpret_cast<decltype(Blas::set_threading)>(dlsym(library, "BLASSetThreading"))};
}

const Blas& blas() {
  static const Blas loaded = load_blas();
  return loaded;
}

}  // namespace

bool has_blas() { return blas().sgemm != nullptr; }

void blas_multiply(std::int64_t rows, std::int64_t columns, std::int64_t depth, BlasMatrix left,
                   BlasMatrix right, bool adds, float* result, std::int64_t result_stride) {
  const Blas& library = blas();
  const auto narrow = [](std::int64_t size) { return static_cast<int>(size); };
  // Our own threads share the work, and the caller's thread gets its setting back.
  const bool has_threading = library.get_threading != nullptr && library.set_threading != nullptr;
  const unsigned before = has_threading ? library.get_threading() : kSingleThreaded;
  if (before != kSingleThreaded) library.set_threading(kSingleThreaded);
  library.sgemm(kRowMajor, kNoTranspose, kNoTranspose, narrow(rows), narrow(columns), narrow(depth),
                1, left.data, narrow(left.stride), right.data, narrow(right.stride), adds ? 1 : 0,
                result, narrow(result_stride));
  if (before != kSingleThreaded) library.set_threading(before);
}

}  // namespace aneext::backends::cpu
