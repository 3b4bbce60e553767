/* Calls every function of a state on decoder.onnxtxt, with a gain of 2 and only the last position.
 * Usage: steps CHOSEN_ARCH */
#include "check.h"

static void check_signature(const char* chosen_arch) {
  const model_signature* signature = model_get_signature();
  CHECK(signature && signature->struct_size >= sizeof *signature);
  CHECK(signature->input_count == 1 && signature->output_count == 1 && !signature->output_labels);
  CHECK(signature->state_count == 1 && strcmp(signature->states[0].name, "past") == 0);
  CHECK(signature->metadata_count == 1 && strcmp(signature->metadata[0].key, "alphabet") == 0);
  CHECK(strcmp(signature->metadata[0].value, "abc") == 0 && signature->metadata[0].value_size == 3);
  CHECK(strcmp(signature->chosen_arch, chosen_arch) == 0);
}

/* Every sample gets `count` positions of ones. Gives the first number of the result. */
static float step(model_state* state, int64_t batch, int64_t count) {
  float ones[] = {1, 1, 1, 1, 1, 1};
  int64_t shape[] = {batch, count, 2};
  const model_tensor x = {ones, kHost, 3, kFloat, shape, NULL, 0};
  model_tensor y = {0};
  CHECK(model_step(state, &x, 1, &y, 1) == MODEL_OK && y.shape[1] == 1);
  const float first = *(float*)y.data;
  model_tensor_free(&y);
  return first;
}

static int64_t length_of(model_state* state) {
  int64_t length = -1;
  CHECK(model_state_length(state, &length) == MODEL_OK);
  return length;
}

static void check_tensors(model_state* state) {
  float past[] = {1, 2, 3, 4};
  int64_t shape[] = {2, 1, 2};
  const model_tensor given = {past, kHost, 3, kFloat, shape, NULL, 0};
  CHECK(model_state_set(state, 0, &given) == MODEL_OK);
  const int64_t samples[] = {1, 1, 0};
  CHECK(model_state_reorder(state, samples, 3) == MODEL_OK);
  CHECK(step(state, 3, 1) == 10);

  model_tensor taken = {0};
  CHECK(model_state_get(state, 0, &taken) == MODEL_OK);
  const float expected[] = {3, 4, 1, 1, 3, 4, 1, 1, 1, 2, 1, 1};
  CHECK(taken.shape[0] == 3 && taken.shape[1] == 2);
  CHECK(memcmp(taken.data, expected, sizeof expected) == 0);
  model_tensor_free(&taken);
}

int main(int argc, char** argv) {
  CHECK(argc == 2 && model_check_hardware(0) == MODEL_OK);
  check_signature(argv[1]);
  model_context* context;
  model_state* state;
  model_state* branch;
  CHECK(model_context_create(NULL, &context) == MODEL_OK);
  CHECK(model_state_create(context, &state) == MODEL_OK);
  CHECK(model_state_create(NULL, &branch) == MODEL_OK);

  CHECK(step(state, 1, 3) == 8 && step(state, 1, 1) == 10 && length_of(state) == 4);
  CHECK(model_state_copy(branch, state) == MODEL_OK);
  CHECK(model_state_truncate(state, 1) == MODEL_OK);
  CHECK(step(state, 1, 1) == 6 && step(branch, 1, 1) == 12);
  CHECK(model_state_reset(state) == MODEL_OK && length_of(state) == 0);
  check_tensors(state);

  model_state_destroy(branch);
  model_state_destroy(state);
  model_context_destroy(context);
  return 0;
}
