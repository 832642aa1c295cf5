/* --weights: quantises a model, and reports what that saved and how far it moved the outputs. */
#pragma once
#include "arguments.h"

/* Replaces a loaded model with its quantised form, if that is asked for. After a failure it is NULL. */
bool quantise_as_requested(const arguments *request, otc_model **model);
/* Runs the model and its original on the requested inputs. It comes after a command's own work, whose times
 * and memory it would disturb. Where they cannot run, it reports only the size, with a notice. */
void report_weights(const otc_model *model, const arguments *request);
