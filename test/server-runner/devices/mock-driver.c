// A Vulkan driver that presents lavapipe as one GPU of a server, and logs each device that is made on it. It is built
// once for each GPU, with these defined: LAVAPIPE (the library's path), GPU_INDEX (from 0), NAME, and TYPE (1 for an
// integrated GPU, 2 for a discrete one). Structs are reached by their offsets in vulkan_core.h, in 32-bit words.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ID_PROPERTIES = 1000071004, PCI_PROPERTIES = 1000212000, BUDGET_PROPERTIES = 1000237000 };

typedef struct Chained { uint32_t type; struct Chained *next; uint32_t words[]; } Chained;
typedef struct { char name[256]; uint32_t version; } Extension;

static void *lavapipe(const char *name) {
  static void *library;
  if (!library) library = dlopen(LAVAPIPE, RTLD_NOW);
  return dlsym(library, name);
}

static int (*real_devices)(void *, uint32_t *, void *);
static void (*real_properties)(void *, uint32_t *);
static void (*real_properties2)(void *, Chained *);
static void (*real_memory2)(void *, Chained *);
static int (*real_extensions)(void *, const char *, uint32_t *, Extension *);
static int (*real_create_device)(void *, const void *, const void *, void *);

// STAND_IN_MESA imitates what Mesa's device-select layer does with its variables, where that layer is not installed.
// Version 25 shows the GPU at the address in DRI_PRIME. Version 22 shows another one.
static int is_hidden_by_mesa(void) {
  const char *version = getenv("STAND_IN_MESA"), *wanted = getenv("DRI_PRIME");
  if (!version || !wanted || !getenv("MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE")) return 0;
  char address[32];
  sprintf(address, "pci-0000_%02x_00_0", 0x1a + GPU_INDEX + (atoi(version) < 25));
  return strcmp(address, wanted) != 0;
}

// Like NVIDIA's driver under another maker's X server, it shows only the first GPU while DISPLAY is set.
static int devices(void *instance, uint32_t *count, void *out) {
  if ((GPU_INDEX == 0 || !getenv("DISPLAY")) && !is_hidden_by_mesa()) return real_devices(instance, count, out);
  *count = 0;
  return 0;
}

static void disguise(uint32_t *words) {
  words[4] = TYPE;
  strcpy((char *)&words[5], NAME);
}

static void properties(void *device, uint32_t *out) {
  real_properties(device, out);
  disguise(out);
}

static void properties2(void *device, Chained *out) {
  real_properties2(device, out);
  disguise(out->words);
  for (Chained *more = out->next; more; more = more->next) {
    // The UUIDs fall as the addresses rise, so that a test can tell which of them gave the order.
    if (more->type == ID_PROPERTIES) memset(more->words, 0xaf - GPU_INDEX, 16);
    if (more->type == PCI_PROPERTIES) memcpy(more->words, (uint32_t[]){0, 0x1a + GPU_INDEX, 0, 0}, 16);
  }
}

// The GPU has 80 GiB. Other processes hold GPU_INDEX GiB of that, and this one holds 1 GiB.
static void memory2(void *device, Chained *out) {
  real_memory2(device, out);
  memcpy(&out->words[66], &(uint64_t){80ull << 30}, 8);
  for (Chained *more = out->next; more; more = more->next) {
    if (more->type != BUDGET_PROPERTIES) continue;
    memcpy(&more->words[0], &(uint64_t){(80ull - GPU_INDEX) << 30}, 8);
    memcpy(&more->words[32], &(uint64_t){1ull << 30}, 8);
  }
}

static int extensions(void *device, const char *layer, uint32_t *count, Extension *out) {
  uint32_t room = *count;
  int result = real_extensions(device, layer, count, out);
  if (!out) ++*count;
  else if (*count < room) out[(*count)++] = (Extension){"VK_EXT_pci_bus_info", 2};
  return result;
}

static int create_device(void *device, const void *info, const void *allocator, void *out) {
  FILE *log = fopen(getenv("STAND_IN_LOG"), "a");
  fprintf(log, "%d %d\n", getpid(), GPU_INDEX);
  fclose(log);
  return real_create_device(device, info, allocator, out);
}

#define REPLACE(vulkan_name, ours) \
  if (strcmp(name, vulkan_name) == 0) { real_##ours = real; return ours; }

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
  void *(*lookup)(void *, const char *) = lavapipe("vk_icdGetInstanceProcAddr");
  void *real = lookup(instance, name);
  if (!real) return NULL;
  REPLACE("vkEnumeratePhysicalDevices", devices)
  REPLACE("vkGetPhysicalDeviceProperties", properties)
  REPLACE("vkGetPhysicalDeviceProperties2", properties2)
  REPLACE("vkGetPhysicalDeviceProperties2KHR", properties2)
  REPLACE("vkGetPhysicalDeviceMemoryProperties2", memory2)
  REPLACE("vkEnumerateDeviceExtensionProperties", extensions)
  REPLACE("vkCreateDevice", create_device)
  return real;
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
  void *(*lookup)(void *, const char *) = lavapipe("vk_icdGetPhysicalDeviceProcAddr");
  return lookup(instance, name);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  int (*negotiate)(uint32_t *) = lavapipe("vk_icdNegotiateLoaderICDInterfaceVersion");
  return negotiate(version);
}
