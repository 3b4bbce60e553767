/* many_states THREADS STATES: each thread goes through so many states of a linked decoder. All must
 * give the same logits. It prints the resident kilobytes after a tenth of them, and at the end. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model_abi.h"
#include "runtime/state/model_state.h"

enum { kMostThreads = 16, kPrompt = 63, kSteps = 3, kWords = 50 };

static float expected[kWords];

static void require(int holds) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", model_last_error());
  abort();
}

static void step(model_state* state, int64_t count, int64_t total, float* logits) {
  int64_t ones[kPrompt + kSteps];
  for (int i = 0; i < kPrompt + kSteps; ++i) ones[i] = 1;
  const model_dtype int64 = {MODEL_TYPE_INT, 64, 1};
  const model_tensor inputs[] = {
      {.data = ones, .ndim = 2, .dtype = int64, .shape = (int64_t[]){1, count}},
      {.data = ones, .ndim = 2, .dtype = int64, .shape = (int64_t[]){1, total}}};
  model_tensor output = {0};
  require(model_step(state, inputs, 2, &output, 1) == MODEL_OK);
  memcpy(logits, output.data, sizeof expected);
  model_tensor_free(&output);
}

/* The cache doubles on the way. */
static void generate(float* logits) {
  model_state* state = NULL;
  model_state* copy = NULL;
  require(model_state_create(NULL, &state) == MODEL_OK &&
          model_state_create(NULL, &copy) == MODEL_OK);
  step(state, kPrompt, kPrompt, logits);
  require(model_state_copy(copy, state) == MODEL_OK);
  model_state_destroy(state);
  require(model_state_reorder(copy, (const int64_t[]){0}, 1) == MODEL_OK);
  for (int i = 1; i <= kSteps; ++i) step(copy, 1, kPrompt + i, logits);
  model_state_destroy(copy);
}

static void* work(void* count) {
  for (long i = 0; i < *(const long*)count; ++i) {
    float logits[kWords];
    generate(logits);
    for (int word = 0; word < kWords; ++word) require(logits[word] == expected[word]);
  }
  return NULL;
}

static void run_threads(long thread_count, long count) {
  pthread_t threads[kMostThreads];
  for (long i = 0; i < thread_count; ++i)
    require(pthread_create(&threads[i], NULL, work, &count) == 0);
  for (long i = 0; i < thread_count; ++i) pthread_join(threads[i], NULL);

  char line[256];
  FILE* status = fopen("/proc/self/status", "r");
  require(status != NULL);
  while (fgets(line, sizeof line, status)) {
    if (strncmp(line, "VmRSS:", 6) == 0) printf("%ld\n", strtol(line + 6, NULL, 10));
  }
  fclose(status);
}

int main(int argc, char** argv) {
  require(argc == 3);
  const long thread_count = strtol(argv[1], NULL, 10);
  const long count = strtol(argv[2], NULL, 10);
  require(thread_count <= kMostThreads);
  generate(expected);
  run_threads(thread_count, count / 10);
  run_threads(thread_count, count - count / 10);
  model_shutdown();
  return 0;
}
