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
#include <unistd.h>

#include "runtime/error.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static unsigned char* mapped_file;
static size_t holders = 1; /* the contexts, and the library itself while it is loaded */

/* Beside the name that the library was loaded by, and beside the file that a link there leads to.
 * Both are found at load, as the process may change its folder. */
static char given_path[PATH_MAX + sizeof TECC_WEIGHTS_EXTENSION];
static char real_path[PATH_MAX + sizeof TECC_WEIGHTS_EXTENSION];

static bool are_external(void) {
  return tecc_this_program.weight_file_digest != NULL;
}

static uint64_t file_bytes(void) {
  return sizeof(tecc_weight_header) + tecc_this_program.weight_file_bytes +
         TECC_WEIGHTS_DIGEST_LENGTH;
}

static void replace_extension(char* path) {
  char* slash = strrchr(path, '/');
  char* name = slash ? slash + 1 : path;
  char* dot = strrchr(name, '.');
  char* end = dot && dot != name ? dot : name + strlen(name);
  memcpy(end, TECC_WEIGHTS_EXTENSION, sizeof TECC_WEIGHTS_EXTENSION);
}

static void find_paths(void) {
  Dl_info library;
  if (!dladdr(&holders, &library)) return;
  const bool is_relative = library.dli_fname[0] != '/' && getcwd(given_path, PATH_MAX);
  const size_t used = is_relative ? strlen(given_path) : 0;
  snprintf(given_path + used, PATH_MAX - used, "%s%s", is_relative ? "/" : "", library.dli_fname);
  if (realpath(given_path, real_path)) {
    replace_extension(real_path);
  } else {
    real_path[0] = '\0';
  }
  replace_extension(given_path);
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

/* Reads only the two ends. */
static int32_t check_file(int file, const char* path) {
  struct stat status;
  tecc_weight_header header = {0};
  const ssize_t count = pread(file, &header, sizeof header, 0);
  if (count < 0 || fstat(file, &status) != 0) return system_failure("read", path);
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
  const uint64_t size = (uint64_t)status.st_size;
  if (size < file_bytes()) {
    return tecc_fail(MODEL_BAD_WEIGHTS,
                     "the weight file %s is truncated: it has %" PRIu64 " of %" PRIu64 " bytes",
                     path, size, file_bytes());
  }
  char digest[TECC_WEIGHTS_DIGEST_LENGTH] = {0};
  if (pread(file, digest, sizeof digest, status.st_size - (off_t)sizeof digest) < 0) {
    return system_failure("read", path);
  }
  const bool matches = size == file_bytes() &&
                       memcmp(digest, tecc_this_program.weight_file_digest, sizeof digest) == 0;
  return matches ? MODEL_OK : mismatch(path);
}

static int32_t map_file(void) {
  const bool is_behind_link = access(given_path, F_OK) != 0 && access(real_path, F_OK) == 0;
  const char* path = is_behind_link ? real_path : given_path;
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block */
  if (file < 0) return system_failure("open", path);
  int32_t status = check_file(file, path);
  if (status == MODEL_OK) {
    void* memory = mmap(NULL, file_bytes(), PROT_READ, MAP_PRIVATE, file, 0);
    if (memory == MAP_FAILED) {
      status = system_failure("map", path);
    } else {
      mapped_file = memory;
    }
  }
  close(file);
  return status;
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
  const int32_t status = mapped_file ? MODEL_OK : map_file();
  if (status == MODEL_OK) ++holders;
  unlock();
  return status;
}

void tecc_weights_release(void) {
  if (!are_external()) return;
  lock();
  if (--holders == 0 && mapped_file) {
    munmap(mapped_file, file_bytes());
    mapped_file = NULL;
  }
  unlock();
}

tecc_weight_block tecc_weights(void) {
  const tecc_program* program = &tecc_this_program;
  if (are_external()) {
    return (tecc_weight_block){mapped_file + sizeof(tecc_weight_header),
                               program->weight_file_bytes};
  }
  return (tecc_weight_block){program->weights_begin,
                             (size_t)(program->weights_end - program->weights_begin)};
}

/* Maps the file together with the library, so that a later deployment may replace both. If that
 * fails, each new context tries again and reports why. */
__attribute__((constructor)) static void load(void) {
  if (!are_external()) return;
  pthread_atfork(lock, unlock, unlock);
  find_paths();
  if (map_file() != MODEL_OK) tecc_fail(MODEL_OK, "%s", "");
}

/* Also runs at exit, when other threads may be in a call: their contexts keep the mapping. */
__attribute__((destructor)) static void unload(void) {
  tecc_weights_release();
}
