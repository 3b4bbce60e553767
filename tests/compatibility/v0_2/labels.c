/* Reads the labels of classifier.onnxtxt, and seeds its draws. */
#include "check.h"

static float first_draw(uint64_t seed) {
  const model_context_options options = {.struct_size = sizeof options, .seed = seed};
  model_context* context;
  CHECK(model_context_create(&options, &context) == MODEL_OK);
  float features[] = {0, 1};
  int64_t shape[] = {1, 2};
  const model_tensor x = {features, kHost, 2, kFloat, shape, NULL, 0};
  model_tensor outputs[3] = {{0}};
  CHECK(model_run(context, &x, 1, outputs, 3) == MODEL_OK);

  const model_labels labels = model_get_signature()->output_labels[0];
  CHECK(labels.count == 2 && !labels.numbers);
  CHECK(strcmp(labels.names[*(int64_t*)outputs[0].data], "right") == 0);
  const float draw = *(float*)outputs[2].data;
  for (int k = 0; k < 3; ++k) model_tensor_free(&outputs[k]);
  model_context_destroy(context);
  return draw;
}

int main(void) {
  CHECK(first_draw(7) == first_draw(7) && first_draw(7) != first_draw(8));
  return 0;
}
