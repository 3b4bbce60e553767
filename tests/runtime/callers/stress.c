/* Uses a lookup model as a server would.
 *
 *   stress calls COUNT LIBRARY...    eight threads make COUNT calls in all, to all the libraries,
 *                                    and the heap's growth in bytes is printed
 *   stress reload COUNT LIBRARY      loads, runs and unloads the library COUNT times */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "tests/runtime/callers/lookup_check.h"

enum { kThreads = 8 };

typedef struct library {
  void* handle;
  model_calls calls;
  int32_t (*context_create)(const model_context_options*, model_context**);
  void (*context_destroy)(model_context*);
  void (*shutdown)(void);
} library;

/* RTLD_GLOBAL lets one model's symbols hide another's, which must do no harm. */
static library load(const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!handle) fprintf(stderr, "%s\n", dlerror());
  REQUIRE(handle);
  return (library){handle,
                   {dlsym(handle, "model_run"), dlsym(handle, "model_tensor_free"),
                    dlsym(handle, "model_last_error")},
                   dlsym(handle, "model_context_create"),
                   dlsym(handle, "model_context_destroy"),
                   dlsym(handle, "model_shutdown")};
}

/* Zero under a sanitizer, which has its own allocator and its own check for leaks. */
static size_t heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

typedef struct caller {
  const library* model;
  long calls;
  int seed;
} caller;

static void* make_calls(void* argument) {
  const caller* self = argument;
  model_context* own = NULL;
  REQUIRE(self->model->context_create(NULL, &own) == MODEL_OK);
  for (int call = 0; call < self->calls; ++call) {
    const int64_t rows = 1 + (call * 37 + self->seed * 11) % kMostRows;
    check_lookup(&self->model->calls, call % 3 == 0 ? own : NULL, rows, call % 1000);
  }
  self->model->context_destroy(own);
  return NULL;
}

static void call_from_threads(const library* models, int model_count, long calls) {
  pthread_t threads[kThreads];
  caller callers[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    callers[i] = (caller){&models[i % model_count], calls / kThreads, i};
    REQUIRE(pthread_create(&threads[i], NULL, make_calls, &callers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
}

static void stress_calls(long calls, char** paths, int model_count) {
  library models[kThreads] = {0};
  REQUIRE(model_count >= 1 && model_count <= kThreads);
  for (int i = 0; i < model_count; ++i) models[i] = load(paths[i]);

  call_from_threads(models, model_count, calls / 10);
  const size_t before = heap_bytes();
  call_from_threads(models, model_count, calls);
  printf("%ld\n", (long)heap_bytes() - (long)before);
  for (int i = 0; i < model_count; ++i) models[i].shutdown();
}

static int task_count(void) {
  DIR* tasks = opendir("/proc/self/task");
  REQUIRE(tasks);
  int count = 0;
  while (readdir(tasks)) ++count;
  closedir(tasks);
  return count;
}

static void reload(const char* path) {
  const library model = load(path);
  check_lookup(&model.calls, NULL, kMostRows, 0);
  REQUIRE(model.calls.run(NULL, NULL, 0, NULL, 0) != MODEL_OK); /* uses the thread's message */
  REQUIRE(dlclose(model.handle) == 0);
  REQUIRE(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == NULL);
}

static void stress_reload(long rounds, const char* path) {
  /* The C library fills its own caches in the first rounds. */
  for (int round = 0; round < 20; ++round) reload(path);
  const int threads = task_count();
  const size_t bytes = heap_bytes();
  for (long round = 0; round < rounds; ++round) reload(path);
  REQUIRE(heap_bytes() < bytes + 16 * (size_t)rounds); /* less than the smallest block a round */
  /* A joined thread takes a moment to leave /proc. */
  for (int wait = 0; wait < 1000 && task_count() > threads; ++wait) usleep(5000);
  REQUIRE(task_count() <= threads);
}

int main(int argc, char** argv) {
  REQUIRE(argc >= 4);
  const long count = strtol(argv[2], NULL, 10);
  if (strcmp(argv[1], "reload") == 0) {
    stress_reload(count, argv[3]);
  } else {
    stress_calls(count, argv + 3, argc - 3);
  }
  return 0;
}
