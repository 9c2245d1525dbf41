#include "common/workspace.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

/* Not _Thread_local arrays: linked into a program, those are cut out of every thread's stack. */
static pthread_key_t own_block;
static bool has_key;
static pthread_once_t key_made = PTHREAD_ONCE_INIT;

/* Threads that can get no block of their own take turns with this one. */
static _Alignas(WORKSPACE_ALIGNMENT) char reserve[WORKSPACE_BYTES];
static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock_reserve_in_child(void) { pthread_mutex_init(&reserve_lock, NULL); }

static void make_key(void) {
  has_key = pthread_key_create(&own_block, free) == 0;
  pthread_atfork(NULL, NULL, unlock_reserve_in_child);
}

void *tsv_cpu_take_workspace(void) {
  pthread_once(&key_made, make_key);
  if (has_key) {
    void *block = pthread_getspecific(own_block);
    if (block) return block;
    block = aligned_alloc(WORKSPACE_ALIGNMENT, WORKSPACE_BYTES);
    if (block && pthread_setspecific(own_block, block) == 0) return block;
    free(block);
  }
  pthread_mutex_lock(&reserve_lock);
  return reserve;
}

void tsv_cpu_give_back_workspace(void *block) {
  if (block == reserve) pthread_mutex_unlock(&reserve_lock);
}
