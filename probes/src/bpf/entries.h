/* SPDX-License-Identifier: (MIT OR Apache-2.0) OR GPL-2.0-only */
/* One entry program for each way of attaching. */
#pragma once
