#include "mil/file_kind.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>

#include "core/text.hpp"
#include "mil/blob_format.hpp"

namespace aneext::mil {
namespace {
// Its own namespace, since the layer is compiled as one file.
namespace kinds {

using namespace std::string_view_literals;

constexpr std::string_view kReadInPython =
    "aneext.compile reads it from its path in Python, and `aneext convert` saves it for C++";
constexpr std::string_view kDownloadAgain =
    "the download failed, so check the address and your login, and download it again";
constexpr std::string_view kExportToOnnx = "convert the model to ONNX, as tf2onnx does";
constexpr std::string_view kGiveModule =
    "aneext does not unpickle it, so load it in PyTorch and give aneext.compile the module";
constexpr std::string_view kGiveAsInput = "give it as an input, and not as the model";
constexpr std::string_view kGiveModel =
    "a model is MIL text, ONNX, a Core ML package or a .pt2 file";

constexpr FileKind kMil{"mil", "MIL text", "give it to aneext.compile"};
constexpr FileKind kOnnx{"onnx", "an ONNX model", kReadInPython};
constexpr FileKind kCoreMl{"mlmodel", "a Core ML model", kReadInPython};
constexpr FileKind kPt2{"pt2", "a program from torch.export.save",
                        "loading it can run a pickle, so if you trust it, name it *.pt2 and give "
                        "its path to aneext.compile in Python, or to `aneext convert`"};
constexpr FileKind kGguf{"gguf", "a GGUF file", "aneext.llm.load and `aneext chat` run it"};
constexpr FileKind kSafetensors{
    "safetensors", "a safetensors file",
    "it holds weights but no graph, so give aneext.compile the PyTorch module, or aneext.llm.load "
    "the folder of a language model"};
constexpr FileKind kWeights{"weights", "a MIL weight file",
                            "give the folder with model.mil, or the .mlpackage, that it is in"};
constexpr FileKind kHwx{"hwx", "an HWX container",
                        "`aneext inspect` shows it, but only its source model can be compiled"};
constexpr FileKind kOrt{"ort", "a model in ONNX Runtime's own format",
                        "give the .onnx file instead"};
constexpr FileKind kOnnxText{"onnx-text", "an ONNX model in text form",
                             "save it in binary form with the onnx package"};
constexpr FileKind kTflite{"tflite", "a TFLite model", kExportToOnnx};
constexpr FileKind kKeras{"keras", "a zip archive of a Keras model", kExportToOnnx};
constexpr FileKind kHdf5{"hdf5", "an HDF5 file, such as Keras writes", kExportToOnnx};
constexpr FileKind kCheckpoint{"checkpoint", "a PyTorch checkpoint", kGiveModule};
constexpr FileKind kZippedCheckpoint{"checkpoint", "a PyTorch checkpoint (a zip archive)",
                                     kGiveModule};
constexpr FileKind kTorchScript{"torchscript", "a zip archive of a PyTorch TorchScript model",
                                "give aneext.compile the module that it was made of"};
constexpr FileKind kPickle{"pickle", "a Python pickle",
                           "aneext does not unpickle it, so export the model in it to ONNX"};
constexpr FileKind kNpy{"npy", "a NumPy array (.npy)", kGiveAsInput};
constexpr FileKind kNpz{"npz", "a zip archive of NumPy arrays (.npz)", kGiveAsInput};
constexpr FileKind kZippedPackage{"zipped-package", "a zip archive of an .mlpackage",
                                  "a package is a folder, so unzip it first"};
constexpr FileKind kZip{"zip", "a zip archive", "unzip it first, and give the model in it"};
constexpr FileKind kCutZip{"cut-zip", "a truncated zip archive", "download it again"};
constexpr FileKind kGzip{"gzip", "a gzip file", "decompress it first"};
constexpr FileKind kCompressed{"compressed", "a bzip2, xz or Zstandard file",
                               "decompress it first"};
constexpr FileKind kTar{"tar", "a tar archive", "unpack it first, and give the model in it"};
constexpr FileKind kLfs{"lfs", "a Git LFS pointer", "`git lfs pull` fetches the file itself"};
constexpr FileKind kHtml{"html", "an HTML page",
                         "the download failed or gave the page about the file, so download the "
                         "file itself"};
constexpr FileKind kJsonError{"error", "a server's error message in JSON", kDownloadAgain};
constexpr FileKind kServerError{"error", "a server's error message", kDownloadAgain};
constexpr FileKind kJson{"json", "JSON text",
                         "if it describes a package or a language model, give its folder"};
constexpr FileKind kUtf16{"utf-16", "UTF-16 text", "save it as UTF-8"};
constexpr FileKind kEmpty{"empty", "empty", "a failed download or copy may have truncated it"};
constexpr FileKind kText{"text", "text", kGiveModel};
constexpr FileKind kBinary{"binary", "binary data of an unknown kind", kGiveModel};

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  const FileKind* kind;
};

constexpr std::array kSignatures{
    Signature{0, "GGUF", &kGguf},
    Signature{0, "\x93NUMPY", &kNpy},
    Signature{0, "\x89HDF\r\n\x1a\n", &kHdf5},
    Signature{0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", &kCheckpoint},  // torch.save before 1.6
    Signature{0, "\xce\xfa\xef\xbe", &kHwx},
    Signature{0, "\x1f\x8b\x08", &kGzip},
    Signature{4, "1AY&SY", &kCompressed},
    Signature{0, "\xfd\x37zXZ", &kCompressed},
    Signature{0, "\x28\xb5\x2f\xfd", &kCompressed},
    Signature{4, "TFL3", &kTflite},
    Signature{4, "ORTM", &kOrt},
    Signature{257, "ustar\0"sv, &kTar},
    Signature{257, "ustar  \0"sv, &kTar},
    Signature{0, "\xff\xfe", &kUtf16},
    Signature{0, "\xfe\xff", &kUtf16},
};

/// By the end of a member's path. The first row that any member has decides.
constexpr std::array<std::pair<std::string_view, const FileKind*>, 7> kZipMembers{{
    {"/archive_format", &kPt2},
    {"/serialized_exported_program.json", &kPt2},  // Until PyTorch 2.7.
    {"/constants.pkl", &kTorchScript},
    {"/data.pkl", &kZippedCheckpoint},
    {"/model.weights.h5", &kKeras},
    {"/com.apple.CoreML/model.mlmodel", &kZippedPackage},
    {".npy", &kNpz},
}};

constexpr std::size_t kHeadBytes = 1024;
constexpr std::size_t kMaxDirectoryBytes = std::size_t{1} << 20;
constexpr int kMaxFields = 64;

/// A file or a buffer. `read(offset, count)` gives fewer bytes at the end.
struct Content {
  std::uint64_t size;
  std::function<std::string(std::uint64_t, std::size_t)> read;
};

std::string_view from(std::string_view bytes, std::size_t offset) {
  return bytes.substr(std::min(offset, bytes.size()));
}

// Bytes past the end count as zeros.
std::uint64_t little_endian(std::string_view bytes, std::size_t offset, std::size_t width) {
  std::uint64_t value = 0;
  int shift = 0;
  for (const char byte : from(bytes, offset).substr(0, width)) {
    value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  return value;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool is_text(std::string_view head) {
  return std::ranges::none_of(head, [](unsigned char c) { return c < '\t'; });
}

/// Without a byte order mark and white space.
std::string squeezed(std::string_view text) {
  std::string out(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text);
  std::erase_if(out, [](char c) { return " \t\r\n"sv.find(c) != std::string_view::npos; });
  return out;
}

const FileKind* failed_download(std::string_view head) {
  if (!is_text(head)) return nullptr;
  if (head.starts_with("version https://git-lfs")) return &kLfs;
  std::string text = squeezed(head);
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  const bool has_preamble = starts_with_any(text, {"<?xml", "<!--"});
  const auto opens = [&](std::string_view tag) {
    return has_preamble ? text.find(tag) != std::string::npos : text.starts_with(tag);
  };
  if (opens("<!doctypehtml") || opens("<html") || opens("<head>")) return &kHtml;
  if (starts_with_any(text, {R"({"error":)", R"({"errors":)", R"({"message":)", R"({"detail":)"})) {
    return &kJsonError;
  }
  // What S3, Hugging Face and GitHub answer.
  const bool is_refusal =
      opens("<error>") ||
      starts_with_any(text, {"entrynotfound", "repositorynotfound", "notfound", "404:notfound",
                             "404notfound", "accesstomodel", "invalidusernameorpassword"});
  return is_refusal ? &kServerError : nullptr;
}

std::optional<std::uint64_t> read_varint(const Content& content, std::uint64_t& at) {
  std::uint64_t value = 0;
  int shift = 0;
  for (const char byte : content.read(at, 10)) {
    ++at;
    value |= std::uint64_t{static_cast<unsigned char>(byte) & 0x7fU} << shift;
    if (static_cast<unsigned char>(byte) < 0x80) return value;
    shift += 7;
  }
  return std::nullopt;
}

// Neither has a signature. Both are protobuf messages that start with a version, field 1. Then
// ONNX has its graph in field 7, and Core ML its model in a field from 200 up.
const FileKind* protobuf_kind(const Content& content) {
  std::uint64_t at = 0;
  for (int count = 0; count < kMaxFields; ++count) {
    const std::optional<std::uint64_t> key = read_varint(content, at);
    const std::optional<std::uint64_t> value = read_varint(content, at);
    if (!key || !value || *key < 8 || (count == 0 && *key != 8)) break;
    if (*key % 8 == 0) continue;
    if (*key % 8 != 2) break;
    const std::uint64_t field = *key / 8;
    if (field == 7) return &kOnnx;
    if (field >= 200 && field <= 3000) return &kCoreMl;
    if (*value > content.size) break;
    at += *value;
  }
  return nullptr;
}

// By the names in the central directory, since a stored member may be an archive itself.
const FileKind& zip_kind(const Content& content) {
  constexpr std::size_t kEndBytes = 22;
  constexpr std::size_t kZip64EndBytes = 56 + 20;
  constexpr std::size_t kEntryBytes = 46;
  constexpr std::size_t kTailBytes = kZip64EndBytes + kEndBytes + 0xffff;  // With a comment.
  const std::uint64_t tail_at = content.size - std::min<std::uint64_t>(content.size, kTailBytes);
  const std::string tail = content.read(tail_at, kTailBytes);
  std::size_t end = tail.rfind("PK\5\6");
  if (end == std::string::npos ||
      end + kEndBytes + little_endian(tail, end + 20, 2) > tail.size()) {
    return kCutZip;
  }
  std::uint64_t size = little_endian(tail, end + 12, 4);
  if (end >= kZip64EndBytes && from(tail, end - kZip64EndBytes).starts_with("PK\6\6")) {
    end -= kZip64EndBytes;
    size = little_endian(tail, end + 40, 8);
  }
  if (size > tail_at + end) return kCutZip;
  const std::string directory =
      content.read(tail_at + end - size, std::min<std::uint64_t>(size, kMaxDirectoryBytes));

  std::size_t best = kZipMembers.size();
  for (std::string_view entry = directory; entry.starts_with("PK\1\2");) {
    const std::size_t length = little_endian(entry, 28, 2);
    const std::string name = cat("/", from(entry, kEntryBytes).substr(0, length));
    for (std::size_t row = 0; row < best; ++row) {
      if (name.ends_with(kZipMembers[row].first)) best = row;
    }
    const std::size_t remarks = little_endian(entry, 30, 2) + little_endian(entry, 32, 2);
    entry = from(entry, kEntryBytes + length + remarks);
  }
  return best < kZipMembers.size() ? *kZipMembers[best].second : kZip;
}

const FileKind& identify(const Content& content) {
  const std::string head = content.read(0, kHeadBytes);
  if (head.empty()) return kEmpty;
  const std::string text = squeezed(head);
  if (starts_with_any(text, {"program(", "//", "/*"})) return kMil;
  if (const FileKind* kind = failed_download(head)) return *kind;

  // These start with a count or a name, which can look like any short signature.
  for (const std::size_t offset : {std::size_t{0}, sizeof(BlobHeader)}) {
    if (little_endian(head, offset, 4) == kBlobSentinel) return kWeights;
  }
  if (little_endian(head, 4, 4) == 0 && from(head, 8).starts_with("{\"")) return kSafetensors;
  if (const FileKind* kind = protobuf_kind(content)) return *kind;

  if (starts_with_any(head, {"PK\3\4", "PK\5\6"})) return zip_kind(content);
  for (const Signature& signature : kSignatures) {
    if (from(head, signature.offset).starts_with(signature.bytes)) return *signature.kind;
  }
  if (starts_with_any(head, {"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}) &&
      content.read(content.size - 1, 1) == ".") {
    return kPickle;
  }
  if (!is_text(head)) return kBinary;
  if (starts_with_any(text, {"<ir_version:", "ir_version:", R"({"ir_version":)"})) return kOnnxText;
  return starts_with_any(text, {"{\"", "[{\""}) ? kJson : kText;
}

std::string sentence(const FileKind& kind, std::string_view name) {
  return cat(quote(name), " is ", kind.what, "; ", kind.advice);
}

}  // namespace kinds
}  // namespace

const FileKind& kind_of_content(std::string_view content) {
  const auto read = [&](std::uint64_t offset, std::size_t count) {
    return std::string(kinds::from(content, offset).substr(0, count));
  };
  return kinds::identify({content.size(), read});
}

const FileKind* kind_of_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) return nullptr;
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) return nullptr;  // Also for a pipe, whose opening would wait.
  std::ifstream file(path, std::ios::binary);
  if (!file) return nullptr;
  const auto read = [&](std::uint64_t offset, std::size_t count) {
    std::string bytes(count, '\0');
    file.clear();
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(bytes.data(), static_cast<std::streamsize>(count));
    bytes.resize(static_cast<std::size_t>(file.gcount()));
    return bytes;
  };
  return &kinds::identify({size, read});
}

void require_mil(const FileKind& kind, std::string_view name) {
  if (&kind == &kinds::kMil || &kind == &kinds::kText) return;
  if (&kind == &kinds::kEmpty || &kind == &kinds::kUtf16 || &kind == &kinds::kBinary) {
    throw ParseError(kinds::sentence(kind, name), 1, 1);
  }
  fail(kinds::sentence(kind, name));
}

void refuse_failed_download(std::string_view content, std::string_view name) {
  if (const FileKind* kind = kinds::failed_download(content.substr(0, kinds::kHeadBytes))) {
    fail(kinds::sentence(*kind, name));
  }
}

}  // namespace aneext::mil
