#include "runtime/locks.hpp"

#include <pthread.h>
#include <unistd.h>

#include "aneext/error.hpp"

namespace aneext::runtime {
namespace {

pthread_mutex_t brief_mutex = PTHREAD_MUTEX_INITIALIZER;

void lock_brief_mutex() { pthread_mutex_lock(&brief_mutex); }
void unlock_brief_mutex() { pthread_mutex_unlock(&brief_mutex); }

[[maybe_unused]] const int brief_fork_handlers =
    pthread_atfork(lock_brief_mutex, unlock_brief_mutex, unlock_brief_mutex);

}  // namespace

BriefLock::BriefLock() { lock_brief_mutex(); }
BriefLock::~BriefLock() { unlock_brief_mutex(); }

void SlowMutex::lock() {
  const long process = getpid();
  {
    const BriefLock lock;
    if (users_ > 0 && process_ != process) {
      throw Error(
          "this process was forked while another thread was changing the program; start child "
          "processes with the \"spawn\" method");
    }
    ++users_;
    process_ = process;
  }
  mutex_.lock();
}

void SlowMutex::unlock() {
  mutex_.unlock();
  const BriefLock lock;
  --users_;
}

}  // namespace aneext::runtime
