/* Implements a minimal TFLite host without Python. It has one subgraph, y = relu(x W' + b) + x.
 * It declares the layouts for itself, so that it does not share a mistake with the shim.
 *
 * usage: host LIBRARY [KEY VALUE]...
 */
#include <dlfcn.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1)

typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct { int size, at[]; } Ints;
typedef struct {
  int type;
  float* data;
  Ints* dims;
  float scale;
  int zero_point, allocation;
  size_t bytes;
  void* owner;
  const char* name;
  Delegate* delegate;
  int buffer_handle;
  bool stale, variable;
  int quantization_type;
  void *quantization, *sparsity, *signature;
} Tensor;
typedef struct {
  Ints *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data, *custom_data;
  int custom_size;
  Delegate* delegate;
  bool side_effect;
} Node;
typedef struct {
  void* (*init)(Context*, const char*, size_t);
  void (*free)(Context*, void*);
  int (*prepare)(Context*, Node*);
  int (*invoke)(Context*, Node*);
  void* profiling;
  int code;
  const char* custom_name;
  int version;
  void* later[3];
} Registration;
struct Delegate {
  void* data;
  int (*prepare)(Context*, Delegate*);
};
typedef struct { Delegate* delegate; Ints *nodes, *inputs, *outputs; } Partition;
struct Context {
  size_t tensor_count;
  int (*get_plan)(Context*, Ints**);
  Tensor* tensors;
  void* impl;
  int (*resize)(Context*, Tensor*, Ints*);
  void (*report)(Context*, const char*, ...);
  void* add_tensors;
  int (*get_node)(Context*, int, Node**, Registration**);
  int (*replace)(Context*, Registration, const Ints*, Delegate*);
  void* unused[10];
  int (*preview)(Context*, const Ints*, Partition**, int*);
  void* later[5];
};

enum { X, W, B, HIDDEN, Y, TENSORS, WIDTH = 6, FLOAT32 = 1, CONSTANT = 1, ARENA = 2 };
enum { ADD = 0, FULLY_CONNECTED = 9, RELU = 1 };

static Tensor tensors[TENSORS];
static struct { Node node; Registration registration; } nodes[2], kernel;
static Partition whole;

static Ints* ints(int size, ...) {
  Ints* array = malloc(sizeof(int) * (size + 1));
  va_list values;
  va_start(values, size);
  array->size = size;
  for (int i = 0; i < size; ++i) array->at[i] = va_arg(values, int);
  va_end(values);
  return array;
}

static int get_plan(Context* c, Ints** plan) { return *plan = whole.nodes, 0; }

static int get_node(Context* c, int index, Node** node, Registration** registration) {
  *node = &nodes[index].node;
  *registration = &nodes[index].registration;
  return 0;
}

static int resize(Context* c, Tensor* tensor, Ints* dims) {
  free(tensor->dims);
  free(tensor->data);
  tensor->dims = dims;
  tensor->bytes = sizeof(float);
  for (int i = 0; i < dims->size; ++i) tensor->bytes *= dims->at[i];
  tensor->data = calloc(1, tensor->bytes);
  return 0;
}

static void report(Context* c, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vfprintf(stderr, format, values);
  va_end(values);
}

static int preview(Context* c, const Ints* taken, Partition** partitions, int* count) {
  REQUIRE(taken->size == 2);
  return *partitions = &whole, *count = 1, 0;
}

static int replace(Context* c, Registration registration, const Ints* taken, Delegate* delegate) {
  REQUIRE(taken->size == 2);
  whole.delegate = delegate;
  kernel.registration = registration;
  kernel.node.user_data = registration.init(c, (const char*)&whole, 0);
  return 0;
}

static Context context = {TENSORS, get_plan, tensors, NULL, resize, report, NULL, get_node, replace, {0}, preview};

static void fill(Tensor* tensor) {
  for (size_t i = 0; i < tensor->bytes / sizeof(float); ++i) tensor->data[i] = rand() % 201 / 100.0f - 1;
}

static void build_model(void) {
  static int dense_options[3] = {RELU}, add_options[2];
  for (int i = 0; i < TENSORS; ++i) {
    const int allocation = i == W || i == B ? CONSTANT : ARENA;
    tensors[i] = (Tensor){.type = FLOAT32, .allocation = allocation, .name = "t", .buffer_handle = -1};
    resize(&context, &tensors[i], i == B ? ints(1, WIDTH) : ints(2, i == W ? WIDTH : 1, WIDTH));
    fill(&tensors[i]);
  }
  nodes[0].node = (Node){ints(3, X, W, B), ints(1, HIDDEN), .builtin_data = dense_options};
  nodes[0].registration.code = FULLY_CONNECTED;
  nodes[1].node = (Node){ints(2, HIDDEN, X), ints(1, Y), .builtin_data = add_options};
  nodes[1].registration.code = ADD;
  whole = (Partition){NULL, ints(2, 0, 1), ints(3, X, W, B), ints(1, Y)};
}

static void* infer(void* batch) {
  const int rows = (intptr_t)batch;
  resize(&context, &tensors[X], ints(2, rows, WIDTH));
  fill(&tensors[X]);
  REQUIRE(kernel.registration.prepare(&context, &kernel.node) == 0);
  REQUIRE(tensors[Y].bytes == tensors[X].bytes);
  memset(tensors[Y].data, 0, tensors[Y].bytes);
  REQUIRE(kernel.registration.invoke(&context, &kernel.node) == 0);
  for (int i = 0; i < rows * WIDTH; ++i) {
    const float *x = tensors[X].data + i / WIDTH * WIDTH, *w = tensors[W].data + i % WIDTH * WIDTH;
    float sum = tensors[B].data[i % WIDTH];
    for (int k = 0; k < WIDTH; ++k) sum += x[k] * w[k];
    REQUIRE(fabsf(tensors[Y].data[i] - fmaxf(sum, 0) - tensors[X].data[i]) < 1e-5f);
  }
  printf("%d right\n", rows * WIDTH);
  return NULL;
}

static bool python_takes(int number) {
  struct sigaction action;
  Dl_info owner;
  sigaction(number, NULL, &action);
  return action.sa_handler == SIG_IGN || (dladdr(action.sa_handler, &owner) && strstr(owner.dli_fname, "python3."));
}

int main(int count, char** arguments) {
  const char *keys[8], *values[8];
  const int options = (count - 2) / 2;
  REQUIRE(count >= 2 && options <= 8);
  for (int i = 0; i < options; ++i) keys[i] = arguments[2 + 2 * i], values[i] = arguments[3 + 2 * i];
  signal(SIGINT, SIG_DFL);
  signal(SIGPIPE, SIG_DFL);
  build_model();
  REQUIRE(!dlsym(RTLD_DEFAULT, "Py_IsInitialized"));

  for (int round = 0; round < 2; ++round) { /* the second round finds Python running */
    void* library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library);
    Delegate* (*create)(const char**, const char**, size_t, void (*)(const char*)) =
        dlsym(library, "tflite_plugin_create_delegate");
    void (*destroy)(Delegate*) = dlsym(library, "tflite_plugin_destroy_delegate");
    Delegate* delegate = create(keys, values, options, NULL);
    if (!delegate) return destroy(NULL), 3;
    REQUIRE(delegate->prepare(&context, delegate) == 0);

    pthread_t other;
    infer((void*)1);
    REQUIRE(pthread_create(&other, NULL, infer, (void*)3) == 0 && pthread_join(other, NULL) == 0);

    if (round) destroy(delegate); /* hosts do these in either order */
    kernel.registration.free(&context, kernel.node.user_data);
    if (!round) destroy(delegate);
    dlclose(library);
  }
  REQUIRE(!python_takes(SIGINT) && !python_takes(SIGPIPE));
  REQUIRE(strcmp(setlocale(LC_CTYPE, NULL), "C") == 0);
  return 0;
}
