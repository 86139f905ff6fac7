/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The target's threads and descendants. */
#pragma once
TL_INLINE bool tl_in_target(void) { return true; }
