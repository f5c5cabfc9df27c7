#include "backends/ane/cache/verdict.hpp"

#include <cstdint>
#include <iomanip>
#include <locale>
#include <sstream>

#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/cache/content_hash.hpp"
#include "backends/ane/cache/settings.hpp"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

// Findings count ops as one version's compiler groups them.
std::string heading_for(std::string_view body) {
  ContentHash hash;
  hash.add(body);
  return cat("verdict 1, aneext " ANEEXT_VERSION ", ", hash.hex(), "\n");
}

struct VerdictRecord {
  Verdict verdict;
  bool is_confirmed;  ///< Two searches have come to the same findings.
};

std::optional<VerdictRecord> read_record(const CacheEntry& entry) {
  const std::string record = entry.note(kVerdictNote);
  const std::string rest = record.substr(record.find('\n') + 1);
  if (record != heading_for(rest) + rest) return std::nullopt;

  std::istringstream body(rest);
  body.imbue(std::locale::classic());
  int fault = 0;
  std::int64_t code = 0;
  bool is_confirmed = false;
  std::string findings;
  std::string message;
  std::string domain;
  std::string text;
  body >> fault >> code >> is_confirmed >> std::quoted(findings) >> std::quoted(message) >>
      std::quoted(domain) >> std::quoted(text);
  if (!body) return std::nullopt;
  return VerdictRecord{
      {static_cast<Fault>(fault), DeviceError(message, domain, code, text), findings},
      is_confirmed};
}

}  // namespace

void write_verdict(const CacheEntry& entry, const Verdict& verdict) {
  // A failure that blames no op is kept to spare Apple's compiler, which a pause of 0 waives.
  if (verdict.findings.empty() && (verdict.fault == Fault::Failed || compile_pause() == 0)) return;
  const std::optional<VerdictRecord> earlier = read_record(entry);
  const bool is_confirmed = earlier && !verdict.findings.empty() &&
                            earlier->verdict.fault == verdict.fault &&
                            earlier->verdict.findings == verdict.findings;
  const DeviceError& error = verdict.error;
  std::ostringstream body;
  body << cat(static_cast<int>(verdict.fault), " ", error.code(), is_confirmed ? " 1\n" : " 0\n");
  for (const std::string& field :
       {verdict.findings, std::string(error.what()), error.domain(), error.text()}) {
    body << std::quoted(field) << '\n';
  }
  entry.set_note(kVerdictNote, heading_for(body.str()) + body.str());
}

std::optional<Verdict> read_verdict(const CacheEntry& entry) {
  const std::optional<VerdictRecord> record = read_record(entry);
  if (!record || (record->verdict.findings.empty() && compile_pause() == 0)) return std::nullopt;
  if (!record->is_confirmed && entry.note(kVerdictNote, kPassingTrouble).empty())
    return std::nullopt;
  return record->verdict;
}

}  // namespace aneext::backends::ane
