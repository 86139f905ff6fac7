/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* The part of the scratch that return probes use. */
#pragma once

struct calls_state {
	u64 unused;
};
