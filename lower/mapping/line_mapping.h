/* Spreads the lines of a scan, scatter or sort over blocks and threads. */
#pragma once
#include "lower/mapping/mapping.h"
#include "lower/tiles/stages.h"

enum {
  OTC_LINE_STRIP = 256, /* the elements that the CPU computes at a time */
  OTC_LINE_THREADS = 256,
  OTC_SORT_SLACK = 64 + OTC_LINE_STRIP /* entries, beyond twice those that are wanted */
};

void otc_map_lines(const otc_target *target, const otc_tc *tc, const otc_stages *stages, otc_mapping *m);
otc_digest otc_line_digest(const otc_tc *tc, const otc_mapping *m);
