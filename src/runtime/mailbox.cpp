#include "runtime/mailbox.hpp"

#include "runtime/locks.hpp"

namespace aneext::runtime {

void Mailbox::post(std::string message, WarningKind kind) {
  if (kind == WarningKind::Precision && has_warned_of_precision_.exchange(true)) return;
  const BriefLock lock;
  mail_.emplace_back(std::move(message), kind);
  has_mail_.store(true);
}

void Mailbox::deliver_all() {
  for (;;) {
    std::pair<std::string, WarningKind> next;
    {
      const BriefLock lock;
      has_mail_.store(mail_.size() > 1);
      if (mail_.empty()) return;
      next = std::move(mail_.front());
      mail_.pop_front();
    }
    warn(next.first, next.second);
  }
}

}  // namespace aneext::runtime
