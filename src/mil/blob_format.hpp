#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "aneext/dtype.hpp"

// Version 2 of Core ML's weight file: a header, then a record and its data for each tensor, all
// little-endian and aligned to 64 bytes. A `BLOBFILE` offset addresses the record.
namespace aneext::mil {

inline constexpr std::uint32_t kBlobVersion = 2;
inline constexpr std::uint32_t kBlobSentinel = 0xdeadbeef;
inline constexpr std::int64_t kBlobAlignment = 64;

struct BlobHeader {
  std::uint32_t count = 0;
  std::uint32_t version = kBlobVersion;
  std::array<std::uint64_t, 7> reserved = {};
};

struct BlobRecord {
  std::uint32_t sentinel = kBlobSentinel;
  std::uint32_t dtype_code = 0;
  std::uint64_t size = 0;
  std::uint64_t data_offset = 0;
  std::uint64_t unused_bits = 0;
  std::array<std::uint64_t, 4> reserved = {};
};

static_assert(sizeof(BlobHeader) == kBlobAlignment && sizeof(BlobRecord) == kBlobAlignment);

/// The types that a weight file can hold, in the order of their codes, which start at 1.
inline constexpr std::array kBlobTypes{
    DType::Float16,    DType::Float32,   DType::UInt8, DType::Int8,  DType::BFloat16,
    DType::Int16,      DType::UInt16,    DType::Int4,  DType::UInt1, DType::UInt2,
    DType::UInt4,      DType::UInt3,     DType::UInt6, DType::Int32, DType::UInt32,
    DType::Float8E4M3, DType::Float8E5M2};

constexpr std::optional<std::uint32_t> blob_code(DType dtype) {
  for (std::uint32_t i = 0; i < kBlobTypes.size(); ++i) {
    if (kBlobTypes[i] == dtype) return i + 1;
  }
  return std::nullopt;
}

constexpr std::optional<DType> blob_dtype(std::uint32_t code) {
  if (code < 1 || code > kBlobTypes.size()) return std::nullopt;
  return kBlobTypes[code - 1];
}

}  // namespace aneext::mil
