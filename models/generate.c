/* Continues a list of tokens, always with the likeliest. The decoder takes the tokens and a mask,
 * as those of onnxruntime-genai's builder do.
 *
 *   tecc-compile model.onnx --target cpu --state auto --last logits:1 -o libdecoder.so
 *   cc -I runtime models/generate.c -L. -ldecoder -Wl,-rpath,. -o generate
 *   ./generate 32 504 1450 970
 *
 * The header that tecc-compile writes beside the library can stand in for these two. */
#include <stdio.h>
#include <stdlib.h>

#include "model_abi.h"
#include "state/model_state.h"

enum { kMostTokens = 8192 };

static void check(int32_t status) {
  if (status == MODEL_OK) return;
  fprintf(stderr, "generate: %s\n", model_last_error());
  exit(1);
}

/* Gives the token that follows the first `total`, of which the state has `seen`. */
static int64_t next_token(model_state* state, int64_t* tokens, int64_t seen, int64_t total) {
  static int64_t mask[kMostTokens];
  for (int64_t i = seen; i < total; ++i) mask[i] = 1;
  const model_device host = {MODEL_DEVICE_CPU, 0};
  const model_dtype int64 = {MODEL_TYPE_INT, 64, 1};
  const model_tensor inputs[] = {
      {tokens + seen, host, 2, int64, (int64_t[]){1, total - seen}, NULL, 0},
      {mask, host, 2, int64, (int64_t[]){1, total}, NULL, 0}};
  model_tensor logits = {0};
  check(model_step(state, inputs, 2, &logits, 1));

  const float* scores = logits.data;
  int64_t best = 0;
  for (int64_t word = 1; word < logits.shape[2]; ++word)
    best = scores[word] > scores[best] ? word : best;
  model_tensor_free(&logits);
  return best;
}

int main(int argc, char** argv) {
  static int64_t tokens[kMostTokens];
  const int64_t given = argc - 2;
  const int64_t wanted = given > 0 ? strtoll(argv[1], NULL, 10) : 0;
  if (wanted < 1 || wanted > kMostTokens - given) {
    fprintf(stderr, "usage: generate COUNT TOKEN..., with at most %d tokens in all\n", kMostTokens);
    return 2;
  }
  for (int64_t i = 0; i < given; ++i) tokens[i] = strtoll(argv[i + 2], NULL, 10);

  model_state* state = NULL;
  check(model_state_create(NULL, &state));
  for (int64_t seen = 0, total = given; total < given + wanted; seen = total++) {
    tokens[total] = next_token(state, tokens, seen, total);
    printf("%lld\n", (long long)tokens[total]);
  }
  model_state_destroy(state);
  model_shutdown();
  return 0;
}
