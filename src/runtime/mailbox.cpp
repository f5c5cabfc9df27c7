#include "runtime/mailbox.hpp"

#include <algorithm>
#include <utility>

#include "runtime/locks.hpp"

namespace aneext::runtime {

void Mailbox::post(std::string message, WarningKind kind, const void* address) {
  if (kind == WarningKind::Precision && has_warned_of_precision_.exchange(true)) return;
  const BriefLock lock;
  mail_.push_back({std::move(message), kind, address});
  has_mail_.store(true);
}

void Mailbox::forward(const void* from, const void* to) {
  if (!has_mail_.load()) return;
  const BriefLock lock;
  for (Letter& letter : mail_) {
    if (letter.address == from) letter.address = to;
  }
}

void Mailbox::deliver_all(const void* address) {
  for (;;) {
    Letter next;
    {
      const BriefLock lock;
      const auto found = std::ranges::find_if(mail_, [&](const Letter& letter) {
        return letter.address == nullptr || letter.address == address;
      });
      if (found == mail_.end()) return;
      next = std::move(*found);
      mail_.erase(found);
      has_mail_.store(!mail_.empty());
    }
    warn(next.message, next.kind);
  }
}

}  // namespace aneext::runtime
