// A Vulkan layer of a user's own, which does nothing but count its instances in the file USERS_LAYER_LOG.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *(*Lookup)(void *instance, const char *name);
typedef struct Link { struct Link *next; Lookup lookup; } Link;
typedef struct Info { uint32_t type; struct Info *next; uint32_t function; Link *link; } Info;

static Lookup below;

static int create_instance(Info *info, const void *allocator, void **instance) {
  Info *loader = info->next;
  while (loader->type != 47 || loader->function != 0) loader = loader->next;
  below = loader->link->lookup;
  loader->link = loader->link->next;
  FILE *log = fopen(getenv("USERS_LAYER_LOG"), "a");
  fprintf(log, "%s\n", getenv("SHADERGRAD_CARD") ? "pinned" : "free");
  fclose(log);
  int (*create)(Info *, const void *, void **) = below(NULL, "vkCreateInstance");
  return create(info, allocator, instance);
}

void *users_lookup(void *instance, const char *name) {
  if (strcmp(name, "vkGetInstanceProcAddr") == 0) return users_lookup;
  if (strcmp(name, "vkCreateInstance") == 0) return create_instance;
  return below ? below(instance, name) : NULL;
}
