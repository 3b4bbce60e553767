/* Uses models as a server would, and checks every result against a recording.
 *
 *   stress MODE COUNT LIBRARY RECORDING [LIBRARY RECORDING]...
 *
 *   serial  COUNT calls in the recording's order; prints the processor seconds that they took
 *   calls   eight threads make COUNT calls in all, to all the libraries; prints the heap's growth
 *           in bytes, and its least growth in a tenth of the calls
 *   reload  loads, runs and unloads the library COUNT times
 *   fork    forks COUNT children that run the model, while another thread runs it too
 *   idle    prints the processor seconds that COUNT milliseconds without a call take */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/runtime/callers/recording.h"

enum { kThreads = 8, kStages = 10 };

typedef struct library {
  const char* path;
  recording recorded;
  void* handle;
  model_calls calls;
  int32_t (*context_create)(const model_context_options*, model_context**);
  void (*context_destroy)(model_context*);
  void (*shutdown)(void);
} library;

static library models[kThreads];
static int model_count;

/* RTLD_GLOBAL lets one model's symbols hide another's, which must do no harm. */
static void load(library* model) {
  void* handle = dlopen(model->path, RTLD_NOW | RTLD_GLOBAL);
  if (!handle) fprintf(stderr, "%s\n", dlerror());
  REQUIRE(handle);
  model->handle = handle;
  model->calls = (model_calls){dlsym(handle, "model_run"), dlsym(handle, "model_tensor_free"),
                               dlsym(handle, "model_last_error")};
  model->context_create = dlsym(handle, "model_context_create");
  model->context_destroy = dlsym(handle, "model_context_destroy");
  model->shutdown = dlsym(handle, "model_shutdown");
}

/* Each pass over the recording changes whose the outputs' buffers are. */
static void make_call(const library* model, model_context* context, long number) {
  const long count = (long)model->recorded.count;
  replay(&model->calls, context, &model->recorded.calls[number % count], number / count % 2 == 1);
}

static void make_each_call(const library* model, model_context* context) {
  for (long number = 0; number < (long)model->recorded.count; ++number) {
    make_call(model, context, number);
  }
}

/* Zero under a sanitizer, which has its own allocator and its own check for leaks. */
static long heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return (long)(heap.uordblks + heap.hblkhd);
}

static double processor_seconds(void) {
  return (double)clock() / CLOCKS_PER_SEC;
}

static void stress_serial(long calls) {
  const double start = processor_seconds();
  for (long number = 0; number < calls; ++number) make_call(&models[0], NULL, number);
  printf("%f\n", processor_seconds() - start);
}

typedef struct caller {
  const library* model;
  model_context* own;
  long next;
  long calls;
} caller;

static void* make_calls(void* argument) {
  caller* self = argument;
  for (long call = 0; call < self->calls; ++call, ++self->next) {
    make_call(self->model, self->next % 3 == 0 ? self->own : NULL, self->next * 37);
  }
  return NULL;
}

static void call_from_threads(caller* callers) {
  pthread_t threads[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    REQUIRE(pthread_create(&threads[i], NULL, make_calls, &callers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
}

/* More overlap than before adds an implicit context now and then. A leak grows in every stage. */
static void stress_calls(long calls) {
  caller callers[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    callers[i] = (caller){&models[i % model_count], NULL, 11L * i, calls / kThreads / kStages};
    REQUIRE(callers[i].calls > 0);
    REQUIRE(callers[i].model->context_create(NULL, &callers[i].own) == MODEL_OK);
  }
  call_from_threads(callers);
  const long start = heap_bytes();
  long least_growth = LONG_MAX;
  for (int stage = 0; stage < kStages; ++stage) {
    const long before = heap_bytes();
    call_from_threads(callers);
    const long growth = heap_bytes() - before;
    if (growth < least_growth) least_growth = growth;
  }
  printf("%ld %ld\n", heap_bytes() - start, least_growth);
  for (int i = 0; i < kThreads; ++i) callers[i].model->context_destroy(callers[i].own);
}

static int entries_in(const char* path) {
  DIR* folder = opendir(path);
  REQUIRE(folder);
  int count = 0;
  while (readdir(folder)) ++count;
  closedir(folder);
  return count;
}

static int mappings_of_files(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  REQUIRE(maps);
  int count = 0;
  for (char line[PATH_MAX + 100]; fgets(line, sizeof line, maps);)
    count += strchr(line, '/') != NULL;
  fclose(maps);
  return count;
}

static bool is_cuda(const library* model) {
  const model_signature* (*signature)(void) = dlsym(model->handle, "model_get_signature");
  return signature()->device_type == MODEL_DEVICE_CUDA;
}

static void reload(library* model) {
  make_call(model, NULL, 0);
  REQUIRE(model->calls.run(NULL, NULL, 0, NULL, 0) != MODEL_OK); /* uses the thread's message */
  if (is_cuda(model)) model->shutdown();
  REQUIRE(dlclose(model->handle) == 0);
  REQUIRE(dlopen(model->path, RTLD_NOW | RTLD_NOLOAD) == NULL);
  load(model);
}

static void stress_reload(long rounds) {
  /* The C library fills its own caches in the first rounds. */
  for (int round = 0; round < 20; ++round) reload(&models[0]);
  const int threads = entries_in("/proc/self/task");
  const int files = entries_in("/proc/self/fd");
  const int mappings = mappings_of_files();
  const long bytes = heap_bytes();
  for (long round = 0; round < rounds; ++round) reload(&models[0]);
  /* Less than the smallest block a round. The simulator's records share the heap with a cuda model,
   * whose leaks are left to the simulator's report and to AddressSanitizer. */
  REQUIRE(is_cuda(&models[0]) || heap_bytes() < bytes + 16 * rounds);
  REQUIRE(entries_in("/proc/self/fd") == files && mappings_of_files() == mappings);
  /* A joined thread takes a moment to leave /proc. */
  for (int wait = 0; wait < 1000 && entries_in("/proc/self/task") > threads; ++wait) usleep(5000);
  REQUIRE(entries_in("/proc/self/task") <= threads);
}

static void* keep_calling(void* stops) {
  while (!atomic_load((atomic_bool*)stops)) make_each_call(&models[0], NULL);
  return NULL;
}

static void stress_fork(long children) {
  model_context* context = NULL;
  REQUIRE(models[0].context_create(NULL, &context) == MODEL_OK);
  make_each_call(&models[0], context);
  atomic_bool stops = false;
  pthread_t busy;
  REQUIRE(pthread_create(&busy, NULL, keep_calling, &stops) == 0);
  for (long round = 0; round < children; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      make_each_call(&models[0], NULL);
      make_each_call(&models[0], context);
      exit(0); /* and not _exit, so that the library's destructors run */
    }
    int status = -1;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
  }
  atomic_store(&stops, true);
  pthread_join(busy, NULL);
  models[0].context_destroy(context);
}

static void stress_idle(long milliseconds) {
  make_each_call(&models[0], NULL);
  REQUIRE(entries_in("/proc/self/task") > 3); /* with "." and "..", so the pool has started */
  usleep(100000);
  const double start = processor_seconds();
  usleep(1000 * milliseconds);
  printf("%f\n", processor_seconds() - start);
}

int main(int argc, char** argv) {
  REQUIRE(argc >= 5 && argc % 2 == 1 && argc <= 3 + 2 * kThreads);
  for (int word = 3; word < argc; word += 2) {
    models[model_count] = (library){argv[word], read_recording(argv[word + 1])};
    load(&models[model_count++]);
  }
  static const struct {
    const char* name;
    void (*run)(long);
  } kModes[] = {{"serial", stress_serial},
                {"calls", stress_calls},
                {"reload", stress_reload},
                {"fork", stress_fork},
                {"idle", stress_idle}};
  for (size_t mode = 0; mode < sizeof kModes / sizeof *kModes; ++mode) {
    if (strcmp(argv[1], kModes[mode].name) != 0) continue;
    kModes[mode].run(strtol(argv[2], NULL, 10));
    for (int i = 0; i < model_count; ++i) models[i].shutdown();
    return 0;
  }
  return 2;
}
