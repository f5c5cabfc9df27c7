#pragma once

#include <string>
#include <string_view>

// What a file is, by its content. Names lie, and a Hugging Face blob has none.
namespace aneext::mil {

/// A row of the table of kinds. A message reads "NAME is `what`; `advice`".
struct FileKind {
  std::string_view name;  ///< "onnx", "gguf"; "text" or "binary" if nothing more is known.
  std::string_view what;
  std::string_view advice;  ///< For whoever gave it as a model, and could not have it read.
};

/// Reads a few kilobytes, and of a zip archive at most a megabyte of its directory.
const FileKind& kind_of_content(std::string_view content);

/// Null if `path` is no regular file that can be read. It maps nothing.
const FileKind* kind_of_file(const std::string& path);

/// Throws unless `kind` is text that the parser can judge: `ParseError` if it is no format that we
/// know, and otherwise `CompileError`.
void require_mil(const FileKind& kind, std::string_view name);

/// Throws `CompileError` if `content` is a Git LFS pointer or a server's error page in place of the
/// file `name`. Raw tensors pass, whatever other kind their first bytes resemble.
void refuse_failed_download(std::string_view content, std::string_view name);

}  // namespace aneext::mil
