// A Vulkan layer that shows one GPU: the one whose UUID is in SHADERGRAD_CARD, as 32 hex digits. A layer sits between
// a program and the drivers, and may answer any call in their place. This one answers the two calls that list devices.
//
// It is built on the user's machine, which may have no Vulkan headers, so it declares the little that it needs from
// vulkan_core.h and vk_layer.h.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INCOMPLETE = 5, OUT_OF_HOST_MEMORY = -1, INITIALIZATION_FAILED = -3 };
enum { LOADER_INSTANCE_CREATE_INFO = 47, PROPERTIES_2 = 1000059001, ID_PROPERTIES = 1000071004 };
enum { LAYER_LINK_INFO = 0, MAX_DEVICES = 256 };

typedef void *Instance;
typedef void *Device; // VkPhysicalDevice
typedef void *(*Lookup)(Instance, const char *name); // vkGetInstanceProcAddr

// Most structs begin with their type, and a pointer that chains more structs to them.
typedef struct { uint32_t type; void *next; } Header;
typedef struct { Header header; uint64_t unused[103]; } Properties;
typedef struct { Header header; uint8_t uuid[16], unused[32]; } IdProperties;
typedef struct { uint32_t type; void *next; uint32_t count; Device devices[32]; uint32_t subset_allocation; } Group;
typedef struct Link { struct Link *next; Lookup lookup; } Link;
typedef struct { Header header; uint32_t function; Link *link; } LoaderInfo;
typedef struct { Header header; uint32_t version; Lookup lookup; void *device_lookup, *physical_lookup; } Interface;

// What the layer knows of one instance. A process may have several, in several threads.
typedef struct State {
  struct State *next;
  Instance instance;
  Lookup below; // Finds the functions of the next layer down, or of the drivers.
  int (*enumerate)(Instance, uint32_t *, Device *);
  void (*describe)(Device, Properties *);
  void (*destroy)(Instance, const void *);
  char uuid[33];
} State;

static State *states;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static State *find_state(Instance instance, int remove) {
  pthread_mutex_lock(&lock);
  State **place = &states;
  while (*place && (*place)->instance != instance) place = &(*place)->next;
  State *state = *place;
  if (state && remove) *place = state->next;
  pthread_mutex_unlock(&lock);
  return state;
}

static int create_instance(const Header *info, const void *allocator, Instance *instance) {
  // The loader chains a list of the layers to the arguments. Each layer takes its own link off the front.
  LoaderInfo *loader = info->next;
  while (loader && (loader->header.type != LOADER_INSTANCE_CREATE_INFO || loader->function != LAYER_LINK_INFO)) {
    loader = loader->header.next;
  }
  if (!loader) return INITIALIZATION_FAILED;
  Lookup below = loader->link->lookup;
  loader->link = loader->link->next;

  State *state = calloc(1, sizeof *state);
  if (!state) return OUT_OF_HOST_MEMORY;
  int (*create)(const Header *, const void *, Instance *) = below(NULL, "vkCreateInstance");
  int result = create(info, allocator, instance);
  if (result != SUCCESS) {
    free(state);
    return result;
  }

  const char *uuid = getenv("SHADERGRAD_CARD");
  snprintf(state->uuid, sizeof state->uuid, "%s", uuid ? uuid : "");
  state->instance = *instance;
  state->below = below;
  state->enumerate = below(*instance, "vkEnumeratePhysicalDevices");
  state->describe = below(*instance, "vkGetPhysicalDeviceProperties2");
  state->destroy = below(*instance, "vkDestroyInstance");
  pthread_mutex_lock(&lock);
  state->next = states;
  states = state;
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

static void destroy_instance(Instance instance, const void *allocator) {
  State *state = find_state(instance, 1);
  if (state) state->destroy(instance, allocator);
  free(state);
}

// The first device with the wanted UUID, or NULL.
static Device find_gpu(Instance instance) {
  State *state = find_state(instance, 0);
  Device devices[MAX_DEVICES];
  uint32_t count = MAX_DEVICES;
  if (!state || !state->describe || state->enumerate(instance, &count, devices) < 0) return NULL;
  for (uint32_t i = 0; i < count; i++) {
    IdProperties id = {.header = {ID_PROPERTIES, NULL}};
    Properties properties = {.header = {PROPERTIES_2, &id}};
    state->describe(devices[i], &properties);
    char uuid[33];
    for (int byte = 0; byte < 16; byte++) sprintf(uuid + 2 * byte, "%02x", id.uuid[byte]);
    if (strcmp(uuid, state->uuid) == 0) return devices[i];
  }
  return NULL;
}

// A caller asks for the count by passing no array. With an array, *count is its room, and becomes the number written.
static int enumerate_devices(Instance instance, uint32_t *count, Device *devices) {
  Device gpu = find_gpu(instance);
  if (gpu && devices && *count == 0) return INCOMPLETE;
  if (gpu && devices) devices[0] = gpu;
  *count = gpu ? 1 : 0;
  return SUCCESS;
}

// Linked GPUs form a group, through which a program could reach the others. Here the GPU is a group of its own.
static int enumerate_groups(Instance instance, uint32_t *count, Group *groups) {
  int result = enumerate_devices(instance, count, groups ? groups->devices : NULL);
  if (groups && *count == 1) {
    groups->count = 1;
    groups->subset_allocation = 0;
  }
  return result;
}

static void *lookup(Instance instance, const char *name) {
  if (strcmp(name, "vkGetInstanceProcAddr") == 0) return lookup;
  if (strcmp(name, "vkCreateInstance") == 0) return create_instance;
  if (strcmp(name, "vkDestroyInstance") == 0) return destroy_instance;
  if (strcmp(name, "vkEnumeratePhysicalDevices") == 0) return enumerate_devices;
  if (strcmp(name, "vkEnumeratePhysicalDeviceGroups") == 0) return enumerate_groups;
  if (strcmp(name, "vkEnumeratePhysicalDeviceGroupsKHR") == 0) return enumerate_groups;
  State *state = find_state(instance, 0);
  return state ? state->below(instance, name) : NULL;
}

// The loader's way in. With no lookup for a device's functions, the layer stays out of every call that does work.
int vkNegotiateLoaderLayerInterfaceVersion(Interface *interface) {
  if (interface->version < 2) return INITIALIZATION_FAILED;
  interface->version = 2;
  interface->lookup = lookup;
  interface->device_lookup = interface->physical_lookup = NULL;
  return SUCCESS;
}
