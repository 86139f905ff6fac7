/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* Matches returns to their entries. */
#pragma once
TL_API int tl_call_next(struct scratch *s) { return s && s->round++ == 0; }
