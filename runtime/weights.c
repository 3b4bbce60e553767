#define _GNU_SOURCE
#include "runtime/weights.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/error.h"

/* Writes that are closer together than this may leave a file with the same time. */
static const int64_t kClockTickNs = 20000000;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static size_t holders = 1; /* the contexts, and the library itself while it is loaded */

static struct {
  unsigned char* data;
  int file;           /* kept open, to see changes under any name */
  struct stat status; /* as it was when last found right */
  bool is_settled;    /* any later write will change that status */
  uint64_t revision;  /* counts the writes that were seen */
  const char* path;
} mapped = {.file = -1};

/* Where the file may be: beside the name that the library was loaded by, and then beside the file
 * that a link there leads to. They are found at load, as the process may change its folder. */
enum { kNamesPerPlace = 2, kPathCount = 2 * kNamesPerPlace };
static char paths[kPathCount][PATH_MAX + sizeof TECC_WEIGHTS_EXTENSION];

static bool are_external(void) {
  return tecc_this_program.weight_file_digest != NULL;
}

static uint64_t file_bytes(void) {
  return sizeof(tecc_weight_header) + tecc_this_program.weight_file_bytes +
         TECC_WEIGHTS_DIGEST_LENGTH;
}

/* With its last extension replaced, and with it kept. The name that tecc-compile gives is first. */
static void name_files(const char* library, size_t first) {
  const char* slash = strrchr(library, '/');
  const char* name = slash ? slash + 1 : library;
  const char* dot = strrchr(name, '.');
  const char* extension = dot && dot != name ? dot : name + strlen(name);
  const bool is_so = strcmp(extension, ".so") == 0;
  snprintf(paths[first + !is_so], sizeof *paths, "%.*s" TECC_WEIGHTS_EXTENSION,
           (int)(extension - library), library);
  snprintf(paths[first + is_so], sizeof *paths, "%s" TECC_WEIGHTS_EXTENSION, library);
}

static void find_paths(void) {
  Dl_info library;
  if (!dladdr(&holders, &library)) return;
  char given[PATH_MAX];
  const bool is_relative = library.dli_fname[0] != '/' && getcwd(given, sizeof given);
  const size_t used = is_relative ? strlen(given) : 0;
  snprintf(given + used, sizeof given - used, "%s%s", is_relative ? "/" : "", library.dli_fname);
  name_files(given, 0);
  char real[PATH_MAX];
  if (realpath(given, real)) name_files(real, kNamesPerPlace);
}

static int32_t system_failure(const char* action, const char* path) {
  return tecc_fail(errno == ENOMEM ? MODEL_OUT_OF_MEMORY : MODEL_BAD_WEIGHTS,
                   "cannot %s the weight file %s: %s", action, path, strerror(errno));
}

static int32_t mismatch(const char* path) {
  return tecc_fail(MODEL_BAD_WEIGHTS,
                   "the weight file %s does not match this library: it is from another compile, or "
                   "damaged",
                   path);
}

static int32_t check_ends(int file, const char* path, uint64_t size) {
  tecc_weight_header header = {0};
  const ssize_t count = pread(file, &header, sizeof header, 0);
  if (count < 0) return system_failure("read", path);
  const size_t magic_bytes =
      (size_t)count < sizeof header.magic ? (size_t)count : sizeof header.magic;
  if (memcmp(header.magic, TECC_WEIGHTS_MAGIC, magic_bytes) != 0) {
    return tecc_fail(MODEL_BAD_WEIGHTS, "%s is not a weight file of tecc", path);
  }
  const bool has_header = (size_t)count == sizeof header;
  if (has_header && header.version != TECC_WEIGHTS_VERSION) {
    return tecc_fail(MODEL_BAD_WEIGHTS,
                     "the weight file %s has version %" PRIu64 ", and this library reads %d", path,
                     header.version, TECC_WEIGHTS_VERSION);
  }
  if (has_header && header.bytes != tecc_this_program.weight_file_bytes) return mismatch(path);
  if (size < file_bytes()) {
    return tecc_fail(MODEL_BAD_WEIGHTS,
                     "the weight file %s is truncated: it has %" PRIu64 " of %" PRIu64 " bytes",
                     path, size, file_bytes());
  }
  char digest[TECC_WEIGHTS_DIGEST_LENGTH] = {0};
  if (pread(file, digest, sizeof digest, (off_t)(size - sizeof digest)) < 0) {
    return system_failure("read", path);
  }
  const bool matches = size == file_bytes() &&
                       memcmp(digest, tecc_this_program.weight_file_digest, sizeof digest) == 0;
  return matches ? MODEL_OK : mismatch(path);
}

static int32_t check_contents(int file, const char* path) {
  char digest[TECC_WEIGHTS_DIGEST_LENGTH + 1];
  errno = tecc_this_program.digest_file(file, file_bytes() - TECC_WEIGHTS_DIGEST_LENGTH, digest);
  if (errno != 0) return system_failure("read", path);
  if (strcmp(digest, tecc_this_program.weight_file_digest) == 0) return MODEL_OK;
  return tecc_fail(MODEL_BAD_WEIGHTS,
                   "the weight file %s is damaged: its contents do not match its digest", path);
}

static int64_t nanoseconds_between(struct timespec earlier, struct timespec later) {
  return (later.tv_sec - earlier.tv_sec) * 1000000000 + (later.tv_nsec - earlier.tv_nsec);
}

static bool is_same_time(struct timespec a, struct timespec b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* No name for fstat links with both old and new versions of glibc. */
static bool read_status(int file, struct stat* status) {
  return syscall(SYS_fstat, file, status) == 0;
}

static bool is_mapped_file(const struct stat* status) {
  return status->st_dev == mapped.status.st_dev && status->st_ino == mapped.status.st_ino;
}

/* Reads all of the file, and remembers its status if it is right. */
static int32_t check_file(int file, const char* path) {
  struct timespec now;
  struct stat status;
  clock_gettime(CLOCK_REALTIME, &now);
  if (!read_status(file, &status)) return system_failure("read", path);
  TECC_TRY(check_ends(file, path, (uint64_t)status.st_size));
  TECC_TRY(check_contents(file, path));
  if (!is_mapped_file(&status) || !is_same_time(status.st_mtim, mapped.status.st_mtim)) {
    ++mapped.revision;
  }
  mapped.status = status;
  mapped.is_settled = llabs(nanoseconds_between(status.st_ctim, now)) > kClockTickNs;
  return MODEL_OK;
}

/* A new mapping takes the place of an earlier one, as contexts keep its address. */
static int32_t map_file(const char* path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
  if (file < 0) return system_failure("open", path);
  int32_t status = check_file(file, path);
  if (status == MODEL_OK) {
    const int flags = MAP_PRIVATE | (mapped.data ? MAP_FIXED : 0);
    void* memory = mmap(mapped.data, file_bytes(), PROT_READ, flags, file, 0);
    if (memory != MAP_FAILED) {
      mapped.data = memory;
      mapped.file = file;
      mapped.path = path;
      return MODEL_OK;
    }
    status = system_failure("map", path);
  }
  close(file);
  return status;
}

/* If no file is right, the failure is that of the first one that exists. */
static int32_t find_and_map_file(void) {
  const char* first = NULL;
  int32_t status = MODEL_OK;
  char message[TECC_MESSAGE_BYTES];
  for (size_t i = 0; i < kPathCount; ++i) {
    const bool was_tried = i >= kNamesPerPlace && strcmp(paths[i], paths[i - kNamesPerPlace]) == 0;
    if (was_tried || access(paths[i], F_OK) != 0) continue;
    const int32_t outcome = map_file(paths[i]);
    if (outcome == MODEL_OK) return MODEL_OK;
    if (first) continue;
    first = paths[i];
    status = outcome;
    snprintf(message, sizeof message, "%s", tecc_error_message());
  }
  return first ? tecc_fail(status, "%s", message) : map_file(paths[0]);
}

/* A daemon may have closed every descriptor, and given this one's number to another file. */
static bool is_still_open(struct stat* status) {
  return read_status(mapped.file, status) && is_mapped_file(status);
}

static void close_file(void) {
  struct stat status;
  if (is_still_open(&status)) close(mapped.file);
  mapped.file = -1;
}

/* Renaming or removing the file changes its status too, so only its contents can condemn it. */
static int32_t refresh(void) {
  struct stat status;
  if (is_still_open(&status)) {
    const bool is_untouched = mapped.is_settled && status.st_size == mapped.status.st_size &&
                              is_same_time(status.st_ctim, mapped.status.st_ctim);
    if (is_untouched || check_file(mapped.file, mapped.path) == MODEL_OK) return MODEL_OK;
    ++mapped.revision;
  }
  close_file();
  return find_and_map_file();
}

static void lock(void) {
  pthread_mutex_lock(&mutex);
}
static void unlock(void) {
  pthread_mutex_unlock(&mutex);
}

int32_t tecc_weights_retain(void) {
  if (!are_external()) return MODEL_OK;
  lock();
  const int32_t status = mapped.data ? MODEL_OK : find_and_map_file();
  if (status == MODEL_OK) ++holders;
  unlock();
  return status;
}

void tecc_weights_release(void) {
  if (!are_external()) return;
  lock();
  if (--holders == 0 && mapped.data) {
    munmap(mapped.data, file_bytes());
    mapped.data = NULL;
    close_file();
  }
  unlock();
}

tecc_weight_block tecc_weights(void) {
  const tecc_program* program = &tecc_this_program;
  if (are_external()) {
    return (tecc_weight_block){mapped.data + sizeof(tecc_weight_header),
                               program->weight_file_bytes};
  }
  return (tecc_weight_block){program->weights_begin,
                             (size_t)(program->weights_end - program->weights_begin)};
}

int32_t tecc_weights_begin_use(uint64_t* revision) {
  if (!are_external()) return MODEL_OK;
  lock();
  const int32_t status = refresh();
  *revision = mapped.revision;
  unlock();
  return status;
}

int32_t tecc_weights_end_use(uint64_t revision) {
  uint64_t latest = revision;
  TECC_TRY(tecc_weights_begin_use(&latest));
  if (latest == revision) return MODEL_OK;
  return tecc_fail(MODEL_BAD_WEIGHTS, "the weight file was written to during this call");
}

/* Maps the file together with the library, so that a later deployment may replace both. If that
 * fails, each new context tries again and reports why. */
__attribute__((constructor)) static void load(void) {
  if (!are_external()) return;
  pthread_atfork(lock, unlock, unlock);
  find_paths();
  if (find_and_map_file() != MODEL_OK) tecc_fail(MODEL_OK, "%s", "");
}

/* Also runs at exit, when other threads may be in a call: their contexts keep the mapping. */
__attribute__((destructor)) static void unload(void) {
  tecc_weights_release();
}
