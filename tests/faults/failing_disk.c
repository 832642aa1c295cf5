/* Preloaded into a command with one thread, this makes writing fail in FAULTY_FOLDER, also for root.
 * FAULT says how:
 * - read-only: nothing can be created there.
 * - full: a file takes only its first bytes.
 * - killed: the process dies after those.
 * - late: it dies as it renames a file.
 *
 * Under NO_UNNAMED_FILES the folder lacks O_TMPFILE, as on NFS. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum { FIRST_BYTES = 20 };

static bool is_fault(const char *name) { return strcmp(getenv("FAULT") ?: "", name) == 0; }

static bool is_faulty(const char *path) {
  const char *folder = getenv("FAULTY_FOLDER");
  return folder && strncmp(path, folder, strlen(folder)) == 0;
}

/* The C library's own writes cannot be intercepted, but the kernel can limit them while the file is open. */
static void limit_files(bool limited) {
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = limited ? FIRST_BYTES : limit.rlim_max;
  setrlimit(RLIMIT_FSIZE, &limit);
}

static void die(__attribute__((unused)) int number) { raise(SIGKILL); }

/* False, with errno set, if the file cannot be made. */
static bool begin_writing(const char *path, bool is_unnamed) {
  if (!is_faulty(path)) return true;
  errno = is_fault("read-only") ? EROFS : is_unnamed && getenv("NO_UNNAMED_FILES") ? EOPNOTSUPP : 0;
  if (errno) return false;
  signal(SIGXFSZ, is_fault("killed") ? die : SIG_IGN);
  limit_files(is_fault("full") || is_fault("killed"));
  return true;
}

int open(const char *path, int flags, ...) {
  va_list args;
  va_start(args, flags);
  mode_t mode = va_arg(args, mode_t);
  va_end(args);
  bool writes = (flags & O_ACCMODE) != O_RDONLY;
  return !writes || begin_writing(path, (flags & O_TMPFILE) == O_TMPFILE) ? REAL(open)(path, flags, mode)
                                                                          : -1;
}

FILE *fopen(const char *path, const char *mode) {
  return *mode == 'r' || begin_writing(path, false) ? REAL(fopen)(path, mode) : NULL;
}

int fclose(FILE *file) {
  int result = REAL(fclose)(file), error = errno;
  limit_files(false);
  errno = error;
  return result;
}

int rename(const char *from, const char *to) {
  if (is_faulty(to) && is_fault("late")) raise(SIGKILL);
  return REAL(rename)(from, to);
}
