/* The fuzz targets, and what they share. Each takes any bytes, and aborts if it sees a fault. */
#pragma once
#include "base/status.h"

void fuzz_model(const uint8_t *data, size_t size);
void fuzz_npy(const uint8_t *data, size_t size);
void fuzz_tc(const uint8_t *data, size_t size);
void fuzz_bundle(const uint8_t *data, size_t size);
void fuzz_tuning(const uint8_t *data, size_t size);

/* Frees the status. A failure must have a message. */
bool succeeded(otc_status status);
/* The path of a file in memory, which holds the bytes until the next call. */
const char *as_file(const uint8_t *data, size_t size);
/* Builds the model's graph and, if its inputs are small, runs it on `ref`. */
void interpret(const otc_model *model);
/* A valid model may ask for years of work, so each input gets only so much of it, as in budget.c. */
void renew_budget(void);
