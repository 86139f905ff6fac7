/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The part of the scratch that aggregations and maps use. */
#pragma once

struct store_state {
	u64 unused;
};
