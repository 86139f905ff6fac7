/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The unwinder's part of the scratch. */
#pragma once

struct unwind_state {
	u64 unused;
};
