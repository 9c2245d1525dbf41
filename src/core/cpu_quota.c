/* A container's CPU limit is a quota of run time in each period, set on a control group (cgroup).
 * /proc/self/cgroup names the process's group, /proc/self/mountinfo says where its folder is, and
 * the quota of each group above it holds too. */
#include "core/cpus.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum cgroup_version { CGROUP_V1, CGROUP_V2 } cgroup_version;

static int least(int a, int b) { return a < b ? a : b; }

static bool lists_cpu(char *comma_separated) {
  for (const char *name; (name = strsep(&comma_separated, ","));)
    if (strcmp(name, "cpu") == 0) return true;
  return false;
}

/* The number at that place among the file's words; 0 if there is none, as for "max". */
static long long read_number(const char *folder, const char *name, int place) {
  char *path, line[64], *rest = line;
  if (asprintf(&path, "%s/%s", folder, name) < 0) return 0;
  FILE *file = fopen(path, "re");
  free(path);
  if (!file) return 0;
  long long number = 0;
  if (fgets(line, sizeof line, file))
    for (int k = 0; k <= place; k++)
      number = strtoll(rest, &rest, 10);
  fclose(file);
  return number;
}

static int quota_of_group(cgroup_version version, const char *folder) {
  const bool v2 = version == CGROUP_V2;
  const long long quota = read_number(folder, v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  const long long period = read_number(folder, v2 ? "cpu.max" : "cpu.cfs_period_us", v2 ? 1 : 0);
  if (quota <= 0 || period <= 0) return INT_MAX;
  const long long cpus = (quota - 1) / period + 1;
  return cpus < INT_MAX ? (int)cpus : INT_MAX;
}

/* The least quota from `group` up to `root`, the group that is mounted at `mount_point`. */
static int quota_under_mount(cgroup_version version, const char *group, const char *root,
                             const char *mount_point) {
  const size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
  if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/')) return INT_MAX;
  char *folder;
  if (asprintf(&folder, "%s%s", mount_point, group + hidden) < 0) return INT_MAX;
  int cpus = quota_of_group(version, folder);
  for (char *slash; (slash = strrchr(folder + strlen(mount_point), '/'));) {
    *slash = '\0';
    cpus = least(cpus, quota_of_group(version, folder));
  }
  free(folder);
  return cpus;
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static char *unescape(char *path) {
  char *to = path;
  for (const char *from = path; *from; from++, to++) {
    *to = *from;
    if (*from != '\\' || strspn(from + 1, "01234567") < 3) continue;
    *to = (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0'));
    from += 3;
  }
  *to = '\0';
  return path;
}

/* `line` is "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". */
static int quota_by_mount(cgroup_version version, const char *group, char *line) {
  enum { ROOT = 3, MOUNT_POINT = 4 };
  char *tail = strstr(line, " - "), *fields[MOUNT_POINT + 1];
  if (!tail) return INT_MAX;
  tail += strlen(" - ");
  const char *type = strsep(&tail, " ");
  strsep(&tail, " ");
  if (strcmp(type, version == CGROUP_V2 ? "cgroup2" : "cgroup") != 0) return INT_MAX;
  if (version == CGROUP_V1 && !lists_cpu(strsep(&tail, "\n"))) return INT_MAX;
  for (int k = 0; k <= MOUNT_POINT; k++)
    if (!(fields[k] = strsep(&line, " "))) return INT_MAX;
  return quota_under_mount(version, group, unescape(fields[ROOT]), unescape(fields[MOUNT_POINT]));
}

/* `membership` is "ID:CONTROLLERS:GROUP". Version 2 lists no controllers. */
static int quota_by_membership(char *membership) {
  strsep(&membership, ":");
  char *controllers = strsep(&membership, ":");
  const char *group = strsep(&membership, "\n");
  if (!group) return INT_MAX;
  const cgroup_version version = *controllers ? CGROUP_V1 : CGROUP_V2;
  if (version == CGROUP_V1 && !lists_cpu(controllers)) return INT_MAX;

  FILE *mounts = fopen("/proc/self/mountinfo", "re");
  if (!mounts) return INT_MAX;
  int cpus = INT_MAX;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
    cpus = least(cpus, quota_by_mount(version, group, line));
  free(line);
  fclose(mounts);
  return cpus;
}

int tsv_cpu_quota(void) {
  FILE *memberships = fopen("/proc/self/cgroup", "re");
  if (!memberships) return INT_MAX;
  int cpus = INT_MAX;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, memberships) > 0;)
    cpus = least(cpus, quota_by_membership(line));
  free(line);
  fclose(memberships);
  return cpus;
}
