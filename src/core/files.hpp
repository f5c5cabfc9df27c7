#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/bytes.hpp"

namespace aneext {

/// The path of the file that a model in `folder` names as `relative`. Throws `CompileError` if it
/// is missing or leads out of the folder; links from a Hugging Face snapshot to its blobs may.
std::string path_inside(const std::string& folder, std::string_view relative);

/// Writes the pieces to a temporary file, creating folders, and renames it to `path`.
/// Throws `Error`, and then leaves any earlier file as it was.
void write_atomically(const std::string& path, std::span<const Bytes> pieces);

}  // namespace aneext
