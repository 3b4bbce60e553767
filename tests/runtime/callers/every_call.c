/* Makes every call of the ABI, with two contexts at work at once. Strict C99, linked with a
 * lookup model of either target. */
#include <pthread.h>
#include <string.h>

#include "tests/runtime/callers/lookup_check.h"

static const model_calls kModel = {model_run, model_tensor_free, model_last_error};

static void* use_context(void* context) {
  for (int round = 0; round < 12; ++round) check_lookup(&kModel, context, 60 + round / 3, round);
  REQUIRE(model_context_synchronize(context) == MODEL_OK);
  return NULL;
}

static void check_signature(void) {
  const model_signature* signature = model_get_signature();
  REQUIRE(signature->abi_version == MODEL_ABI_VERSION);
  REQUIRE(signature->input_count == 3 && signature->output_count == 2);
  REQUIRE(strcmp(signature->inputs[2].name, "indices") == 0);
  REQUIRE(strcmp(signature->inputs[2].type_name, "int64") == 0);
  REQUIRE(strcmp(signature->inputs[0].dims[0].name, "rows") == 0);
  REQUIRE(signature->outputs[0].dims[1].size == 4);
}

static void check_output_shapes(void) {
  int64_t table[] = {7, 4};
  int64_t list[] = {5};
  const model_tensor inputs[] = {
      {.ndim = 2, .shape = table}, {.ndim = 2, .shape = table}, {.ndim = 1, .shape = list}};
  int64_t sum[2] = {0};
  int64_t picked[1] = {0};
  int64_t* const shapes[] = {sum, picked};
  REQUIRE(model_output_shapes(inputs, 3, shapes, 2) == MODEL_OK);
  REQUIRE(sum[0] == 7 && sum[1] == 4 && picked[0] == 5);

  table[1] = 3;
  REQUIRE(model_output_shapes(inputs, 3, shapes, 2) == MODEL_WRONG_SHAPE);
  REQUIRE(strstr(model_last_error(), "'x'") != NULL);
}

int main(void) {
  REQUIRE(model_check_hardware(0) == MODEL_OK);
  check_signature();
  check_output_shapes();

  const model_context_options options = {
      .struct_size = sizeof options, .threads = 2, .flags = MODEL_CONTEXT_PROFILE};
  model_context* plain = NULL;
  model_context* profiled = NULL;
  REQUIRE(model_context_create(NULL, &plain) == MODEL_OK);
  REQUIRE(model_context_create(&options, &profiled) == MODEL_OK);
  pthread_t other;
  REQUIRE(pthread_create(&other, NULL, use_context, plain) == 0);
  use_context(profiled);
  REQUIRE(pthread_join(other, NULL) == 0);

  const model_profile_event* events = NULL;
  size_t event_count = 0;
  REQUIRE(model_context_profile(profiled, &events, &event_count) == MODEL_OK);
  REQUIRE(event_count > 0 && events[0].name[0] != '\0' && events[0].duration_ns > 0);

  /* A shutdown leaves contexts working, and the library usable. */
  check_lookup(&kModel, NULL, 5, 0);
  model_shutdown();
  check_lookup(&kModel, plain, 5, 1);
  check_lookup(&kModel, NULL, 5, 2);
  model_context_destroy(plain);
  model_context_destroy(profiled);
  model_shutdown();
  return 0;
}
