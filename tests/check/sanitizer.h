/* AddressSanitizer's interface, or nothing in its place. */
#ifndef CHECK_SANITIZER_H
#define CHECK_SANITIZER_H

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define ADDRESS_SANITIZER 1
#else
#define ADDRESS_SANITIZER 0
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

#endif
