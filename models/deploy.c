/* A whole deployment: load the library, make one call, check the answer. It runs the model of
 * small_resnet.py, compiled for either target.
 *
 *   cc -I runtime models/deploy.c -o deploy -ldl -lm
 *   ./deploy ./model.so input.bin expected.bin
 *
 * The header that tecc-compile writes beside a library can stand in for model_abi.h. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model_abi.h"

enum { kChannels = 3, kSide = 64, kClasses = 10 };

static void fail(const char* what, const char* why) {
  fprintf(stderr, "deploy: %s: %s\n", what, why);
  exit(1);
}

static void read_floats(const char* path, float* values, size_t count) {
  FILE* file = fopen(path, "rb");
  if (!file) fail(path, "cannot open it");
  if (fread(values, sizeof *values, count, file) != count) fail(path, "it is too short");
  fclose(file);
}

static void* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (!function) fail(name, dlerror());
  return function;
}

static double relative_error(const float* actual, const float* expected, int count) {
  double error = 0;
  double scale = 0;
  for (int i = 0; i < count; ++i) {
    error = hypot(error, actual[i] - expected[i]);
    scale = hypot(scale, expected[i]);
  }
  return error / scale;
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage", "deploy MODEL.so INPUT.bin EXPECTED.bin");
  static float image[kChannels * kSide * kSide];
  float logits[kClasses];
  float expected[kClasses];
  read_floats(argv[2], image, sizeof image / sizeof *image);
  read_floats(argv[3], expected, kClasses);

  void* library = dlopen(argv[1], RTLD_NOW);
  if (!library) fail("dlopen", dlerror());
  int32_t (*run)(model_context*, const model_tensor*, size_t, model_tensor*, size_t) =
      find(library, "model_run");
  const char* (*last_error)(void) = find(library, "model_last_error");
  const model_signature* (*get_signature)(void) = find(library, "model_get_signature");
  void (*shut_down)(void) = find(library, "model_shutdown");

  int64_t image_shape[] = {1, kChannels, kSide, kSide};
  int64_t logits_shape[] = {1, kClasses};
  const model_device host = {MODEL_DEVICE_CPU, 0};
  const model_dtype float32 = {MODEL_TYPE_FLOAT, 32, 1};
  const model_tensor input = {image, host, 4, float32, image_shape, NULL, 0};
  model_tensor output = {logits, host, 2, float32, logits_shape, NULL, 0};
  if (run(NULL, &input, 1, &output, 1) != MODEL_OK) fail("model_run", last_error());

  int best = 0;
  for (int i = 1; i < kClasses; ++i) best = logits[i] > logits[best] ? i : best;
  const model_signature* signature = get_signature();
  if (!signature) fail("model_get_signature", last_error());
  const double error = relative_error(logits, expected, kClasses);
  const int right = error <= (strcmp(signature->precision, "fp32") == 0 ? 1e-4 : 1e-2);
  printf("%s, %s: class %d, relative error %.1e: %s\n", signature->arch, signature->precision, best,
         error, right ? "right" : "WRONG");

  shut_down();
  dlclose(library);
  return right ? 0 : 1;
}
