// The wheel has no runtime for AArch64, so this stands in for the little that a kernel calls.
// It runs a parallel loop as three tasks, one after the other.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
typedef struct {
  int32_t type, pad;
  int64_t value;
} Any;
typedef struct {
  void* data;
  int32_t device, id, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
} Tensor;
typedef struct {
  void* sync;
  int32_t tasks;
} Group;
static void* allocate(int d, int i, uint64_t bytes, int c, int b) { return malloc(bytes); }
static int release(int d, int i, void* memory) {
  free(memory);
  return 0;
}
static int launch(int (*task)(int, Group*, void*), void* data, int tasks) {
  Group group = {0, 3};
  for (int i = 0; i < 3; ++i) task(i, &group, data);
  return 0;
}
static int count_threads(void* f, Any* a, int n, Any* result) {
  *result = (Any){1, 0, 3};
  return 0;
}
static int init_once(void** handle, void* init) { return 0; }
int TVMFFIFunctionGetGlobal(void* name, void** found) {
  *found = 0;
  return 0;
}
void TVMFFIErrorSetRaisedFromCStrParts(char* kind, char** parts, int n) { fputs(parts[0], stderr); }
int TVMBackendGetFuncFromEnv(void* module, char* name, void** found) { return 0; }
int TVMFFIObjectDecRef(void* object) { return 0; }
void *__TVMBackendAllocWorkspace = allocate, *__TVMBackendFreeWorkspace = release,
     *__TVMBackendParallelLaunch = launch, *__TVMFFIFunctionCall = count_threads,
     *__TVMFFIHandleInitOnce = init_once;
int __tvm_ffi_kernel(void*, Any*, int, Any*);

// Each tensor comes as its rank, shape and floats. The last one is written back.
int main(int argc, char** argv) {
  int count = atoi(argv[1]);
  Any args[16], result = {0};
  int64_t size = 0;
  for (int i = 0; i < count; ++i) {
    int64_t rank, *shape = malloc(64);
    fread(&rank, 8, 1, stdin);
    fread(shape, 8, rank, stdin);
    size = 1;
    for (int d = 0; d < rank; ++d) size *= shape[d];
    Tensor* tensor = malloc(sizeof(Tensor));
    *tensor = (Tensor){malloc(4 * size), 1, 0, rank, 2, 32, 1, shape, 0, 0};
    fread(tensor->data, 4, size, stdin);
    args[i] = (Any){7, 0, (int64_t)tensor};
  }
  if (__tvm_ffi_kernel(0, args, count, &result)) return 1;
  fwrite(((Tensor*)args[count - 1].value)->data, 4, size, stdout);
}
