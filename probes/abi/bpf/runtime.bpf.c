/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The runtime that generated actions are linked with. */
#include "state.h"

#include "capture.h"
#include "context.h"
#include "task_ids.h"
#include "arguments.h"
#include "family.h"
#include "space.h"
#include "cgroups.h"
#include "unwind.h"
#include "text.h"
#include "text_building.h"
#include "cgroup_names.h"
#include "text_path.h"
#include "store.h"
#include "calls_syscall.h"
#include "calls.h"
#include "hit.h"
#include "loops.h"
#include "entries.h"
#include "stray_traps.h"
#include "globals.h"
#include "threads.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
