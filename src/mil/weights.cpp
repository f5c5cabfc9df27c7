#include "mil/weights.hpp"

#include <cstring>
#include <utility>

#include "core/dtype.hpp"
#include "core/files.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/blob_format.hpp"
#include "mil/file_kind.hpp"

namespace aneext::mil {
namespace {

Bytes blob_range(const Bytes& file, const std::string& path, std::uint64_t offset,
                 std::size_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    fail("weight file ", quote(path), " is truncated: it has ", file.size(), " bytes, but ", size,
         " are needed at offset ", offset);
  }
  return file.slice(offset, size);
}

template <class Block>
Block read_blob_block(const Bytes& file, const std::string& path, std::uint64_t offset) {
  Block block;
  std::memcpy(&block, blob_range(file, path, offset, sizeof block).data(), sizeof block);
  return block;
}

}  // namespace

WeightFiles::WeightFiles(std::string folder, const std::map<std::string, Bytes>& given)
    : folder_(std::move(folder)) {
  add(given);
}

void WeightFiles::add(const std::map<std::string, Bytes>& given) {
  for (const auto& [path, content] : given) files_.emplace(relative_blob_path(path), content);
}

const Bytes& WeightFiles::file(const std::string& path) {
  const std::string relative = relative_blob_path(path);
  if (const auto found = files_.find(relative); found != files_.end()) return found->second;
  if (folder_.empty()) {
    fail("weight file ", quote(path),
         " is missing: pass its bytes in weights=, or compile a folder");
  }
  return files_.emplace(relative, Bytes::map_file(path_inside(folder_, relative))).first->second;
}

Bytes WeightFiles::read(const BlobRef& blob, const Type& type) {
  const Bytes& content = file(blob.path);
  if (content.size() < sizeof(BlobHeader)) refuse_failed_download(content.text(), blob.path);
  const auto header = read_blob_block<BlobHeader>(content, blob.path, 0);
  // One hand-written kind of file has no header, and starts with its record.
  if (header.version != kBlobVersion && header.count != kBlobSentinel) {
    refuse_failed_download(content.text(), blob.path);
    const FileKind& kind = kind_of_content(content.text());
    fail(quote(blob.path), " is not a weight file of version 2; ",
         kind.name == "weights" ? cat("its header says ", header.version)
                                : cat("it is ", kind.what));
  }
  const auto record = read_blob_block<BlobRecord>(content, blob.path, blob.offset);
  const std::string place = cat("offset ", blob.offset, " of ", quote(blob.path));
  if (record.sentinel != kBlobSentinel) {
    fail("there is no record at ", place, "; an offset addresses the 64-byte record, not its data");
  }
  const std::size_t size = byte_size(type.dtype, type.shape);
  // Some hand-written files leave this 0, and their type and size mean nothing either.
  if (record.data_offset == 0) {
    return blob_range(content, blob.path, blob.offset + sizeof record, size);
  }
  if (record.dtype_code != blob_code(type.dtype) || record.size != size) {
    const std::optional<DType> held = blob_dtype(record.dtype_code);
    fail("the record at ", place, " holds ", record.size, " bytes of ",
         held ? mil_name(*held) : "an unknown type", ", but ", to_string(type), " needs ", size);
  }
  return blob_range(content, blob.path, record.data_offset, size);
}

}  // namespace aneext::mil
