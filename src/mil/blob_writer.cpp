#include "mil/blob_writer.hpp"

#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/blob_format.hpp"

namespace aneext::mil {
namespace {

// Apple's compiler keeps tensors of under ten elements inline. So do we, and with them any int32
// list short enough to be a parameter, since opsets before ios18 have no int32 blobs.
bool belongs_in_blob(const Constant& value) {
  const DType dtype = value.type.dtype;
  if (value.count() == 0) return false;
  if (dtype == DType::Float8E4M3 || dtype == DType::Float8E5M2) return true;
  return value.count() >= (dtype == DType::Int32 || dtype == DType::UInt32 ? 64 : 10);
}

}  // namespace

ConstantPtr BlobWriter::store(const ConstantPtr& value) {
  if (!value->type.is_tensor()) return value;
  if (!value->has_data()) fail("the program cannot be written: its weights were not read");
  const std::optional<std::uint32_t> code = blob_code(value->type.dtype);
  const bool in_blob = code && belongs_in_blob(*value);
  if (!in_blob && !value->blob) return value;
  ConstantPtr& stored = stored_[value];
  if (!stored) {
    Constant placed{value->type, value->data};
    if (code && in_blob) placed.blob = append(*value, *code);
    stored = std::make_shared<const Constant>(std::move(placed));
  }
  return stored;
}

BlobRef BlobWriter::append(const Constant& value, std::uint32_t code) {
  if (files_.empty()) {
    files_.push_back({cat("weights/", stem_, ".bin"), {Bytes()}});
    size_ = sizeof(BlobHeader);
  }
  ModelFile& file = files_.back();
  const auto offset =
      static_cast<std::uint64_t>(round_up(static_cast<std::int64_t>(size_), kBlobAlignment));
  const auto used_bits = static_cast<std::uint64_t>(value.count() * bit_width(value.type.dtype));
  const BlobRecord record{kBlobSentinel, code, value.data.size(), offset + sizeof(BlobRecord),
                          value.data.size() * 8 - used_bits};
  file.pieces[0] = Bytes::adopt(std::vector{BlobHeader{++records_}});
  if (offset > size_) file.pieces.push_back(Bytes::adopt(std::vector<std::byte>(offset - size_)));
  file.pieces.push_back(Bytes::adopt(std::vector{record}));
  file.pieces.push_back(value.data);
  size_ = record.data_offset + record.size;
  return {cat(kModelPath, file.path), offset};
}

}  // namespace aneext::mil
