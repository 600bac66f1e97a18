/* DLPack's exchange table for two arrays on a GPU. It is in C, as PyTorch's is. */
#include <stdint.h>

void *objects[2], *tensors[2];

static int export(void *object, void **out) {
    *out = tensors[object == objects[1]];
    return 0;
}

static int current_stream(int32_t device_type, int32_t gpu, void **out) {
    *out = 0;
    return 0;
}

void *table[7] = {(void *)1, 0, 0, export, 0, 0, current_stream};
