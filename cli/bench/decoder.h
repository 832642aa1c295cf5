/* onnx-tc bench --decode */
#pragma once
#include "../arguments.h"

bool bench_decoder(const arguments *request);
double now_ms(void);
