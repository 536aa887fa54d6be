/* Quantizes a matrix to FP8 with a scale for each row, on a GPU or else on the emulator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilecast/tilecast.h>

static void check(tilecast_status status) {
  if (status == TILECAST_OK) return;
  fprintf(stderr, "%s\n", tilecast_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  /* Each row's largest magnitude maps to 448, the largest E4M3 value. */
  const float values[2][4] = {{896, -2, 4, 0}, {-112, 0.25F, 0.5F, 0.75F}};
  const uint8_t expected_codes[2][4] = {{0x7E, 0xB8, 0x40, 0x00}, {0xFE, 0x38, 0x40, 0x44}};
  uint8_t codes[2][4];
  float scales[2];

  int gpus = 0;
  check(tilecast_device_count(&gpus));
  const tilecast_device device = gpus > 0 ? TILECAST_DEVICE_AUTO : TILECAST_DEVICE_EMULATOR;

  tilecast_buffer in = {.dtype = TILECAST_DTYPE_FP32, .rank = 2, .shape = {2, 4}};
  tilecast_tensor input = NULL;
  check(tilecast_memory_allocate(device, sizeof values, &in.data));
  check(tilecast_memory_copy(device, in.data, values, sizeof values, NULL));
  check(tilecast_tensor_create(TILECAST_RECIPE_PER_TENSOR, &input));
  check(tilecast_tensor_set_attribute(input, TILECAST_TENSOR_DEVICE, device));
  check(tilecast_tensor_set_slot(input, TILECAST_SLOT_DATA, &in));

  tilecast_buffer out = {.dtype = TILECAST_DTYPE_E4M3, .rank = 2, .shape = {2, 4}};
  tilecast_tensor output = NULL;
  check(tilecast_memory_allocate(device, sizeof codes, &out.data));
  check(tilecast_tensor_create(TILECAST_RECIPE_PER_ROW, &output));
  check(tilecast_tensor_set_attribute(output, TILECAST_TENSOR_DEVICE, device));
  check(tilecast_tensor_set_slot(output, TILECAST_SLOT_DATA, &out));

  tilecast_buffer scale_inv;
  check(tilecast_tensor_plan_slot(output, TILECAST_SLOT_SCALE_INV, &scale_inv));
  check(tilecast_memory_allocate(device, sizeof scales, &scale_inv.data));
  check(tilecast_tensor_set_slot(output, TILECAST_SLOT_SCALE_INV, &scale_inv));

  check(tilecast_quantize(input, output, NULL, NULL));
  check(tilecast_memory_copy(device, codes, out.data, sizeof codes, NULL));
  check(tilecast_memory_copy(device, scales, scale_inv.data, sizeof scales, NULL));

  check(tilecast_tensor_destroy(input));
  check(tilecast_tensor_destroy(output));
  check(tilecast_memory_free(device, in.data));
  check(tilecast_memory_free(device, out.data));
  check(tilecast_memory_free(device, scale_inv.data));

  const char* name = NULL;
  check(tilecast_device_get_name(device, &name));
  const int right =
      memcmp(codes, expected_codes, sizeof codes) == 0 && scales[0] == 2 && scales[1] == 0.25F;
  printf("%s: inverse scales %g and %g, result %s\n", name, scales[0], scales[1],
         right ? "as expected" : "WRONG");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
