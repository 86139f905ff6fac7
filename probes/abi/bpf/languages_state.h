/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* What a walk knows of the language runtimes in a process. */
#pragma once

#include "cpython/state.h"
#include "hotspot/state.h"

/* The kind of frame that a stack keeps. */
enum stack_filter { ONLY_ALL, ONLY_NATIVE, ONLY_PYTHON, ONLY_JAVA };
TL_SHARE_ALL(u32, stack_filter);

/* A request for a user stack has its mode, and above that its filter. */
#define REQUEST_FILTER_SHIFT 2
TL_SHARE(u32, REQUEST_FILTER_SHIFT);

/* User space publishes one for each process that has a runtime. The others' parts are zero. */
struct languages {
	struct python_runtime python;
	struct java_runtime java;
};
TL_SHARE_STRUCT(languages, Languages);
